"""From tracks' vectors, cameras and times to people."""

import numpy as np

from reidloop_engine.index import Ids, Vectors
from reidloop_engine.linking.certainties import Certainties, Groups, Times
from reidloop_engine.linking.joining import join_groups
from reidloop_engine.linking.margins import Margins, measure_margins
from reidloop_engine.linking.neighbours import mean_vectors
from reidloop_engine.linking.regulars import find_regulars, without_unlike_views

ONE_CAMERA = 0.12  # off the margin of two tracks of one camera, which are seldom one person
# People come back often if linking leaves few views for each track, and neighbours form close circles.
FREQUENT, CLOSE = 0.6, 0.45
SHRINKING = 0.8  # their views are linked again for as long as that leaves under this share of them


def link(vectors: Vectors, cameras: Ids, times: Times, certain: Certainties | None = None) -> Ids:
    """A number for each track, equal for those taken to be one person. Cameras are numbered from 0.

    A view is all of one person's tracks in one camera.
    """
    if len(vectors) < 2:
        return np.arange(len(vectors))
    certain = certain or Certainties()
    regulars, centred, _ = find_regulars(vectors, cameras, Groups(cameras, times, certain).are_beside)

    def with_regulars(certain: Certainties) -> Groups:
        groups = Groups(cameras, times, certain)
        for regular in regulars:
            groups.join_all(regular.tolist())
        return groups

    def margins_of(tracks: Ids, view_of: Ids) -> Margins:
        margins = measure_margins(mean_vectors(centred, view_of), cameras[tracks])
        return without_unlike_views(margins, centred, view_of, cameras[tracks])

    tracks, view_of = views_of(with_regulars(Certainties()), cameras)
    groups = with_regulars(certain)
    if len(tracks) < 2:
        return groups.of_track
    margins = margins_of(tracks, view_of)
    join_groups(groups, tracks, margins)
    firsts, view_of = views_of(groups, cameras)

    is_of_regulars = len(tracks) <= FREQUENT * len(vectors)
    if not is_of_regulars and (len(firsts) > FREQUENT * len(tracks) or margins.closeness < CLOSE):
        doubt = np.float32(ONE_CAMERA) * (cameras[tracks[margins.first]] == cameras[tracks[margins.second]])
        groups = with_regulars(certain)
        join_groups(groups, tracks, margins._replace(values=margins.values - doubt))
        return groups.of_track

    # Someone who passes often is their own nearest rival, until their view counts as one track.
    while 1 < len(firsts) <= SHRINKING * len(tracks):
        tracks = firsts
        join_groups(groups, tracks, margins_of(tracks, view_of))
        firsts, view_of = views_of(groups, cameras)
    return groups.of_track


def views_of(groups: Groups, cameras: Ids) -> tuple[Ids, Ids]:
    """The first track of each, and each track's."""
    keys = groups.of_track * (cameras.max() + 1) + cameras
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
