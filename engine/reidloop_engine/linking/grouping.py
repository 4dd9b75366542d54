"""From tracks' vectors, cameras and times to people."""

import numpy as np

from reidloop_engine.index import Ids, Vectors
from reidloop_engine.linking.certainties import Certainties, Groups, Times
from reidloop_engine.linking.joining import join_groups
from reidloop_engine.linking.margins import measure_margins
from reidloop_engine.linking.neighbours import centre_cameras, mean_vectors

ONE_CAMERA = 0.12  # off the margin of two tracks of one camera, which are seldom one person
# People come back often if linking leaves few views for each track, and neighbours form close circles.
FREQUENT, CLOSE = 0.6, 0.45
SHRINKING = 0.8  # their views are linked again for as long as that leaves under this share of them


def link(vectors: Vectors, cameras: Ids, times: Times, certain: Certainties | None = None) -> Ids:
    """A number for each track, equal for those taken to be one person. Cameras are numbered from 0.

    A view is all of one person's tracks in one camera.
    """
    certain, tracks = certain or Certainties(), np.arange(len(vectors))
    if len(tracks) < 2:
        return tracks
    centred = centre_cameras(vectors, cameras)
    margins, groups = measure_margins(centred, cameras), Groups(cameras, times, certain)
    join_groups(groups, tracks, margins)
    firsts, view_of = views_of(groups, cameras)

    if len(firsts) > FREQUENT * len(tracks) or margins.closeness < CLOSE:
        doubt = np.float32(ONE_CAMERA) * (cameras[margins.first] == cameras[margins.second])
        groups = Groups(cameras, times, certain)
        join_groups(groups, tracks, margins._replace(values=margins.values - doubt))
        return groups.of_track

    # Someone who passes often is their own nearest rival, until their view counts as one track.
    while 1 < len(firsts) <= SHRINKING * len(tracks):
        tracks = firsts
        join_groups(groups, tracks, measure_margins(mean_vectors(centred, view_of), cameras[tracks]))
        firsts, view_of = views_of(groups, cameras)
    return groups.of_track


def views_of(groups: Groups, cameras: Ids) -> tuple[Ids, Ids]:
    """The first track of each, and each track's."""
    keys = groups.of_track * (cameras.max() + 1) + cameras
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
