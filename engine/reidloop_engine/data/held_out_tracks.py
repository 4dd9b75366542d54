"""Holding out whole tracks, for the label-free score of a site with too few person ids."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from reidloop_engine.data.listing import Row
from reidloop_engine.data.splitting import HELD_OUT_SHARE, MAX_MADE_EVALUATION_IMAGES, draw_order
from reidloop_engine.data.tracks import Track
from reidloop_engine.errors import DataError

MIN_TRAIN_TRACKS = 4
MIN_HELD_OUT_TRACKS = 4
IMAGES_PER_TRACK = 8
LARGEST_GROUP = 4
ENOUGH_PEOPLE = 50  # of whom ten are held out


def people_suffice(named: list[Row], tracked: list[Row], trained: Collection[str]) -> bool:
    """Whether holding out people tells more than holding out tracks. A score on two or three does not."""
    images: dict[str | Track | None, int] = defaultdict(int)
    for row in named + tracked:
        images[row.person_id or row.track] += 1
    usable = [key for key, count in images.items() if key and count > 1 and key not in trained]
    people = sum(isinstance(key, str) for key in usable)
    return people >= min(ENOUGH_PEOPLE, max(MIN_HELD_OUT_TRACKS, len(usable) - people))


def can_spare(rows: list[Row]) -> bool:
    images = Counter(row.track for row in rows)
    eligible = sum(count > 1 for count in images.values())
    return eligible >= MIN_HELD_OUT_TRACKS and len(images) >= MIN_HELD_OUT_TRACKS + MIN_TRAIN_TRACKS


def too_few(tracks: int, *, held_out: bool) -> DataError:
    minimum = (
        f"{MIN_TRAIN_TRACKS + MIN_HELD_OUT_TRACKS} ({MIN_TRAIN_TRACKS} to train on, and "
        f"{MIN_HELD_OUT_TRACKS} with two images or more to hold out for evaluation)"
        if held_out
        else f"{MIN_TRAIN_TRACKS} to train on"
    )
    return DataError(
        f"Too few tracks: the upload has {tracks}, and the minimum is {minimum}. Add more footage."
    )


def hold_out(rows: list[Row], *, everything: bool) -> tuple[list[Row], list[Row]]:
    """The rows that are left to train on, and a few of each held-out track, from its first to its last."""
    tracks = defaultdict(list)
    for row in rows:
        if row.track:
            tracks[row.track].append(row)
    eligible = [track for track, own in tracks.items() if len(own) > 1]
    if len(eligible) < MIN_HELD_OUT_TRACKS:
        raise too_few(len(tracks), held_out=True)
    spare = min(round(HELD_OUT_SHARE * len(tracks)), len(eligible) // 2)
    wanted = len(eligible) if everything else max(MIN_HELD_OUT_TRACKS, spare)
    held: list[Row] = []
    for track in _in_turn(eligible, LARGEST_GROUP if wanted > 2 * LARGEST_GROUP else 2)[:wanted]:
        own = sorted(tracks[track], key=lambda row: row.frame or 0)
        count = min(len(own), IMAGES_PER_TRACK)
        if len(held) + count > MAX_MADE_EVALUATION_IMAGES:
            break
        held += [own[step * (len(own) - 1) // (count - 1)]._replace(split="gallery") for step in range(count)]
    taken = {row.track for row in held}
    return [row for row in rows if row.track not in taken], held


def _in_turn(tracks: list[Track], largest: int) -> list[Track]:
    """Groups that share frames come first, as the only sure strangers. Each camera gives its share."""
    cameras = defaultdict(list)
    for track in tracks:
        cameras[track.camera].append(track)
    turns = []
    for own in cameras.values():
        groups = sorted(_groups(own, largest), key=lambda group: (len(group) < 2, draw_order(group[0].key)))
        turns += [
            ((len(group) < 2, at / len(groups), group[0].key), group) for at, group in enumerate(groups)
        ]
    return [track for _, group in sorted(turns, key=lambda turn: turn[0]) for track in group]


def _groups(tracks: list[Track], largest: int) -> Iterator[list[Track]]:
    """In each, every track shares a frame with the first."""
    group: list[Track] = []
    for track in sorted(tracks, key=lambda track: (track.recording, track.span.start, track.key)):
        if group and (len(group) == largest or not track.is_beside(group[0])):
            yield group
            group = []
        group.append(track)
    yield group
