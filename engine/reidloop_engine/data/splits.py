"""Choosing which of an upload's images train and which evaluate."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from reidloop_engine.data.archives import Files
from reidloop_engine.data.image_set import Split, Track
from reidloop_engine.data.listing import Listing, Report, Row
from reidloop_engine.errors import DataError

MIN_TRAIN_PEOPLE = 2
MIN_EVALUATION_PEOPLE = 2
ENOUGH_NEWCOMERS = 10
HELD_OUT_SHARE = 0.2
MAX_GIVEN_EVALUATION_IMAGES = 20_000
MAX_MADE_EVALUATION_IMAGES = 2_000

PARTS = {
    "train": r"train(ing)?|(bounding_box|bbox)_train|train_?val",
    "train_all": r"train_all",
    "val": r"val(id(ation)?)?|dev",
    "test": r"test(ing)?|eval(uation)?|(bounding_box|bbox)_test",
    "query": r"quer(y|ies)|probe|test_(probe|query)",
    "gallery": r"gallery|test_gallery",
    "multi_query": r"multi[_-]query",
}
EXPECTED = "train, val, test, query or gallery"

MIN_TRAIN_TRACKS = 4
MIN_HELD_OUT_TRACKS = 4
IMAGES_PER_TRACK = 8
LARGEST_GROUP = 4
ENOUGH_PEOPLE = 50  # of whom ten are held out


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


def hold_out(
    rows: list[Row], *, everyone: bool, never: Collection[str] = (), first: Collection[str] = ()
) -> list[Row]:
    """Move whole people to the query and gallery splits. The others' rows come back as `train`.

    Those in `first` cannot be trained on anyway, so they are taken before anyone else, and beyond the share.
    """
    people = _by_person(rows)
    eligible = [person for person, own in people.items() if len(own) > 1 and person not in never]
    eligible.sort(key=lambda person: person not in first)
    crossing = [person for person in eligible if len(cameras_of(people[person])) > 1]
    across_cameras = len(crossing) >= MIN_EVALUATION_PEOPLE
    # Where most people have one image, training must keep its share of those who have more.
    spare = min(round(HELD_OUT_SHARE * len(people)), sum(len(own) > 1 for own in people.values()) // 2)
    wanted = len(people) if everyone else max(MIN_EVALUATION_PEOPLE, spare)
    held: dict[str, list[Row]] = {}
    images = 0
    for person in crossing if across_cameras else eligible:
        if len(held) >= wanted and person not in first:
            break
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


def hold_out_new_people(rows: list[Row], trained: Collection[str], tested: Collection[str]) -> list[Row]:
    """Return the query and gallery rows that judge new footage of a known site. They may be too few.

    Nobody in them was ever trained on. `tested` are the people of the site's stored set.
    """
    named = [row for row in rows if row.person_id]
    if given := [row for row in named if row.split in ("query", "gallery")]:
        learned = {row.person_id for row in named if row.split in ("train", None)}.difference(tested)
        learned.update(trained)
        return [row for row in given if row.person_id not in learned]
    placed = hold_out(named, everyone=False, never=trained, first=tested)
    left = {row.person_id for row in placed if row.split == "train"}.difference(tested)
    is_spared = len(left) >= MIN_TRAIN_PEOPLE
    return [row for row in placed if row.split != "train" and (is_spared or row.person_id in tested)]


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


# The words that people use for splits, and what becomes of `val` and `test`.


@lru_cache(maxsize=64)
def part_named(word: str) -> str | None:
    return next((part for part, words in PARTS.items() if re.fullmatch(words, word, re.IGNORECASE)), None)


def place(listing: Listing, parted: Iterable[tuple[Row, str | None]]) -> None:
    """Adds the rows to the listing, each with the split that its part stands for."""
    parted = list(parted)
    given = {part for _, part in parted}
    copies = {"multi_query"} | ({"train", "val"} if "train_all" in given else set())
    if passed_over := sorted(copies & given):
        listing.warnings.append(
            f"These splits repeat others, and were passed over: {', '.join(passed_over)}."
        )
        parted = [(row, part) for row, part in parted if part not in copies]

    def people(*parts: str) -> set[str]:
        return {row.person_id for row, part in parted if part in parts} - {""}

    tested = people("test", "query", "gallery")
    if "val" in given - copies:
        if tested or people("val") & people("train"):
            listing.split_warnings.append(
                "The val images are trained on, except those of people in the test."
            )
        else:
            tested = people("val")
            listing.split_warnings.append("There is no test split, so the val images serve as one.")

    def split_of(row: Row, part: str | None) -> Split | None:
        if part == "val":
            return "gallery" if row.person_id in tested else "train"
        if part in ("test", "gallery"):
            return "gallery"
        return None if part is None else "query" if part == "query" else "train"

    rows = [row._replace(split=split_of(row, part)) for row, part in parted]
    if "query" not in given and tested and given & {"test", "val"}:
        rows = with_queries(rows)
        listing.split_warnings.append("No queries were given, so ingest picked them among the test images.")
    listing.rows += rows


# Choosing the rows of an evaluation set that has person ids.


def is_single_camera(tested: list[Row], split_is_given: bool) -> bool:
    if split_is_given:
        return len(cameras_of(tested)) < 2
    return len(answerable_queries(tested)) < MIN_EVALUATION_PEOPLE


def choose(rows: list[Row], report: Report, split_is_given: bool, single_camera: bool) -> list[Row]:
    def answerable(among: list[Row]) -> list[Row]:
        queries = answerable_queries(among)
        return queries + [row for row in among if row.split == "gallery"]

    usable = answerable(rows)
    queries = [row for row in usable if row.split == "query"]
    if not split_is_given and len({row.person_id for row in queries}) < MIN_EVALUATION_PEOPLE:
        raise DataError(
            f"Too few people to evaluate on: the minimum is {MIN_EVALUATION_PEOPLE} who have two images "
            "or more and were never trained on. Add such people."
        )
    if not queries:
        raise DataError(
            "There is no valid query: none has another image of its person in the gallery"
            f"{'' if single_camera else ' from another camera'}. Check the split and the person ids."
        )
    if single_camera:
        report.warnings.append(
            "The evaluation people are not seen across cameras, so the scores are labelled single-camera. "
            "They run higher than scores across cameras."
        )
    if skipped := len(rows) - len(usable):
        report.warnings.append(f"{skipped} queries have no match in the gallery and were skipped.")
    limit = MAX_GIVEN_EVALUATION_IMAGES if split_is_given else MAX_MADE_EVALUATION_IMAGES
    kept = answerable(cap_evaluation(usable, limit))
    if len(kept) < len(usable):
        report.warnings.append(f"The evaluation set keeps {len(kept)} of its {len(usable)} images.")
    return kept


def as_own_camera(files: Files, row: Row) -> Row:
    """Scoring leaves out a person's images from the query's camera. This way it leaves out only copies."""
    return row._replace(camera=hashlib.sha256(files[row.path].load()).hexdigest()[:16])


# Holding out whole tracks, for the label-free score of a site with too few person ids.


def people_suffice(named: list[Row], tracked: list[Row], trained: Collection[str]) -> bool:
    """Whether holding out people tells more than holding out tracks. A score on two or three does not."""
    images: dict[str | Track | None, int] = defaultdict(int)
    for row in named + tracked:
        images[row.person_id or row.track] += 1
    usable = [key for key, count in images.items() if key and count > 1 and key not in trained]
    people = sum(isinstance(key, str) for key in usable)
    return people >= min(ENOUGH_PEOPLE, max(MIN_HELD_OUT_TRACKS, len(usable) - people))


def can_spare_tracks(rows: list[Row], never: Collection[str] = ()) -> bool:
    images = Counter(row.track.key for row in rows if row.track)
    eligible = sum(count > 1 and key not in never for key, count in images.items())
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


def hold_out_tracks(
    rows: list[Row], *, everything: bool, never: Collection[str] = ()
) -> tuple[list[Row], list[Row]]:
    """The rows that are left to train on, and a few of each held-out track, from its first to its last."""
    tracks = defaultdict(list)
    for row in rows:
        if row.track and row.track.key not in never:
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
