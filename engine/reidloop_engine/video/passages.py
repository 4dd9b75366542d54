"""From frames to finished tracks. Only the tracks in view are held in memory."""

from collections.abc import Iterable, Iterator

from reidloop_engine.errors import ImageError
from reidloop_engine.video.boxes import Follower
from reidloop_engine.video.choosing import Passage
from reidloop_engine.video.frames import Frame


def passages(frames: Iterable[Frame], follower: Follower, notes: list[str]) -> Iterator[Passage]:
    """Those with enough crops, each as soon as it is over."""
    return (one for one in _finished(frames, follower, notes) if len(one.crops()) >= follower.min_crops)


def _finished(frames: Iterable[Frame], follower: Follower, notes: list[str]) -> Iterator[Passage]:
    in_view: dict[int, Passage] = {}
    faults, first_fault = 0, ""
    for frame in frames:
        try:
            for sighting in (in_frame := follower.sightings(frame)):
                passage = in_view.setdefault(sighting.track, Passage(sighting.track, frame.number))
                passage.see(frame, sighting, in_frame)
        except ImageError as fault:
            faults, first_fault = faults + 1, first_fault or str(fault)
        for track in [track for track in in_view if follower.is_over(track)]:
            yield in_view.pop(track)
    yield from in_view.values()
    if faults:
        notes.append(f"{faults} frames were passed over, such as {first_fault}")
