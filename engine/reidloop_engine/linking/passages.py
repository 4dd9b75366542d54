"""A site's images as what linking takes: passages, with cameras and times."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.tracks import Track
from reidloop_engine.index import Ids
from reidloop_engine.linking.certainties import Times

FRAMES_A_RECORDING = 2**32  # recordings are laid this far apart on their camera's clock


class Passage(NamedTuple):
    """A track, or else a labelled person's images from one camera."""

    track: Track | None
    camera: str
    person_id: str
    indices: list[int]

    @property
    def key(self) -> str:
        return self.track.key if self.track else ""


def passages_of(images: ImageSet) -> list[Passage]:
    untracked = defaultdict(list)
    for index, (label, track) in enumerate(zip(images.labels, images.tracks, strict=True)):
        if track is None:
            untracked[label.camera, label.person_id].append(index)
    return [
        *(
            Passage(one, one.camera, images.labels[own[0]].person_id, own)
            for one, own in images.by_track.items()
        ),
        *(Passage(None, camera, person, own) for (camera, person), own in untracked.items()),
    ]


def cameras_and_times(passages: Sequence[Passage]) -> tuple[Ids, Times]:
    cameras = np.unique([one.camera for one in passages], return_inverse=True)[1]
    times, recordings = np.full((len(passages), 2), np.nan), dict[str, int]()
    for row, one in enumerate(passages):
        if one.track and (span := one.track.span):
            start = FRAMES_A_RECORDING * recordings.setdefault(one.track.recording, len(recordings))
            times[row] = start + span[0], start + span[-1]
    return cameras, times


def spread(indices: list[int], count: int, turn: int = 0) -> list[int]:
    """`count` of them, evenly apart, and others at each turn."""
    count = min(count, len(indices))
    return [indices[(turn + place * len(indices) // count) % len(indices)] for place in range(count)]
