"""Choosing what trains and what evaluates."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable

from reidloop_engine.data.listing import Row

MIN_TRAIN_PEOPLE = 2
MIN_EVALUATION_PEOPLE = 2
ENOUGH_NEWCOMERS = 10
HELD_OUT_SHARE = 0.2
MAX_GIVEN_EVALUATION_IMAGES = 20_000
MAX_MADE_EVALUATION_IMAGES = 2_000


def draw_order(name: str) -> bytes:
    """A shuffle that is the same on every machine, and for every order of files."""
    return hashlib.sha256(name.encode()).digest()


def _by_person(rows: Iterable[Row]) -> dict[str, list[Row]]:
    people = defaultdict(list)
    for row in rows:
        if row.person_id:
            people[row.person_id].append(row)
    return {person: people[person] for person in sorted(people, key=draw_order)}


def cameras_of(rows: Iterable[Row]) -> set[str]:
    return {row.camera for row in rows}


def hold_out(rows: list[Row], *, everyone: bool, never: Collection[str] = ()) -> list[Row]:
    """Move whole people to the query and gallery splits. The others' rows come back as `train`."""
    people = _by_person(rows)
    eligible = [person for person, own in people.items() if len(own) > 1 and person not in never]
    crossing = [person for person in eligible if len(cameras_of(people[person])) > 1]
    across_cameras = len(crossing) >= MIN_EVALUATION_PEOPLE
    # Where most people have one image, training must keep its share of those who have more.
    spare = min(round(HELD_OUT_SHARE * len(people)), sum(len(own) > 1 for own in people.values()) // 2)
    wanted = len(people) if everyone else max(MIN_EVALUATION_PEOPLE, spare)
    held: dict[str, list[Row]] = {}
    images = 0
    for person in (crossing if across_cameras else eligible)[:wanted]:
        if not everyone and images >= MAX_MADE_EVALUATION_IMAGES and len(held) >= MIN_EVALUATION_PEOPLE:
            break
        held[person] = people[person]
        images += len(people[person])
    queries = {path for own in held.values() for path in _pick_queries(own)}

    def placed(row: Row) -> Row:
        tested = everyone or row.person_id in held or not row.person_id
        return row._replace(split="query" if row.path in queries else "gallery" if tested else "train")

    return [placed(row) for row in rows]


def can_spare(rows: list[Row], trained: Collection[str]) -> bool:
    """Whether the newcomers make a set of the usual size, or else a fair one, and leave enough to train."""
    held, usual = (
        len({row.person_id for row in hold_out(rows, everyone=False, never=never) if row.split == "query"})
        for never in (trained, ())
    )
    enough = max(MIN_EVALUATION_PEOPLE, min(usual, ENOUGH_NEWCOMERS))
    return enough <= held <= len(_by_person(rows)) - MIN_TRAIN_PEOPLE


def with_queries(rows: list[Row]) -> list[Row]:
    """Make queries of some of the gallery's rows."""
    people = _by_person(row for row in rows if row.split == "gallery").values()
    queries = {path for own in people if len(own) > 1 for path in _pick_queries(own)}
    return [
        row._replace(split="query") if row.split == "gallery" and row.path in queries else row for row in rows
    ]


def _pick_queries(own: list[Row]) -> set[str]:
    """One image a camera, as long as each keeps a match in another camera."""
    by_camera = defaultdict(list)
    for row in sorted(own, key=lambda row: draw_order(row.path.rpartition("/")[2])):
        by_camera[row.camera].append(row.path)
    spare = [paths[0] for paths in by_camera.values() if len(paths) > 1]
    if len(spare) > 1:
        return set(spare)
    return {min(by_camera.values(), key=len)[0]}


def answerable_queries(rows: list[Row]) -> list[Row]:
    """The queries for which the gallery holds a match from another camera."""
    gallery = _by_person(row for row in rows if row.split == "gallery")

    def answerable(query: Row) -> bool:
        return any(match.camera != query.camera for match in gallery.get(query.person_id, ()))

    return [row for row in rows if row.split == "query" and answerable(row)]


def cap_evaluation(rows: list[Row], limit: int) -> list[Row]:
    """At most `limit` rows: whole people first, then distractors."""
    if len(rows) <= limit:
        return rows
    asked = {row.person_id for row in rows if row.split == "query"}
    people = _by_person(rows)
    kept: list[Row] = []
    for person in sorted(people, key=lambda person: person not in asked):
        # One person with a long track must not fill the set; queries and each camera get their turn.
        kept += _spread(people[person])[: limit // 20]
    kept += sorted((row for row in rows if not row.person_id), key=lambda row: draw_order(row.path))
    return kept[:limit]


def _spread(own: list[Row]) -> list[Row]:
    seen: dict[tuple[str, str | None], int] = defaultdict(int)

    def turn(row: Row) -> int:
        seen[row.camera, row.split] += 1
        return seen[row.camera, row.split]

    return sorted(own, key=turn)
