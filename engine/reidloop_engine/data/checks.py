"""The checks of an upload that need no model: of its ids, its labels and its image files.

Some ids do not mean what they seem to, such as -1 for nobody, and 7.0 for 7.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np
from PIL.Image import Image

from reidloop_engine.data import images
from reidloop_engine.data.archives import Files
from reidloop_engine.data.image_set import clean_id
from reidloop_engine.data.listing import (
    MAX_ID_LENGTH,
    Example,
    Listing,
    RecordingExample,
    Rejected,
    Report,
    Row,
    is_valid_id,
)
from reidloop_engine.errors import DataError

WITH_POINT = r"(-?\d+)[.,]00?"
OFTEN_UNKNOWN = r"-1(\.0+)?|unknown|unlabell?ed|none|null|nan|n/a|#n/a|\?+|-"

NAMED_IN_A_WARNING = 10
FEW_IMAGES = 10
NARROWEST_FRAME = 160
UPRIGHT_FRAME = (1080, 1920)

MAX_REJECTED_SHARE = 0.2
MAX_LISTED_REJECTIONS = 1000
EXAMPLE_ROWS = 5


def forget_unknown(listing: Listing, unknown_id: str, *, keep_rows: bool) -> None:
    """Such an image may show anyone, so a site can use it only as part of a track."""
    marked = {clean_id(unknown_id), f"{clean_id(unknown_id)}.0"}
    rows, count = [], 0
    for row in listing.rows:
        if clean_id(row.person_id) not in marked:
            rows.append(row)
            continue
        count += 1
        if keep_rows:
            rows.append(row._replace(person_id="", split=None))
        elif (nameless := row._replace(person_id="")).is_unnamed_track:
            rows.append(nameless)
    left_out = len(listing.rows) - len(rows)
    outcome = f"{left_out} were left out" if left_out else "they have no person id"
    listing.warnings.append(
        f"{count} images have the id {unknown_id!r}, which stands for unknown: {outcome}."
    )
    listing.rows = rows


def check_ids(rows: list[Row], earlier: Collection[str] = ()) -> list[str]:
    """Gives warnings, or raises DataError where one id has two spellings. `earlier` is the site's people."""
    people = Counter(row.person_id for row in rows)
    tracks = {row.track.track_id for row in rows if row.track and not row.person_id}
    for kind, ids in (("person", people.keys()), ("camera", {row.camera for row in rows}), ("track", tracks)):
        for text in sorted(ids):
            if (number := re.fullmatch(WITH_POINT, text)) and number[1] in ids:
                raise DataError(
                    f"The {kind} ids {number[1]!r} and {text!r} seem to be one number in two spellings, "
                    "as spreadsheets and pandas write it. Write each id in one way."
                )
    return [*_warnings(people), *_respelt(people, earlier)]


def _respelt(people: Collection[str], earlier: Collection[str]) -> Iterator[str]:
    def number(text: str) -> str:
        return match[1] if (match := re.fullmatch(WITH_POINT, text)) else text

    known = {number(text): text for text in earlier}
    if new := sorted(text for text in people if text not in earlier and number(text) in known):
        yield (
            f"{len(new)} ids were read as new people, but the site knows them in another spelling, "
            f"such as {new[0]!r} and {known[number(new[0])]!r}."
        )


def _warnings(people: Counter[str]) -> Iterator[str]:
    for text in sorted(people):
        if re.fullmatch(OFTEN_UNKNOWN, text, re.IGNORECASE):
            yield (
                f"The id {text!r} often means unknown, but its {people[text]} images were read as a person. "
                f"If it does, set unknown_id to it (--unknown-id={text})."
            )
    spellings: dict[str, str] = {}
    if twins := [text for text in sorted(people) if spellings.setdefault(text.casefold(), text) != text]:
        yield (
            f"{len(twins)} ids differ from another only in letter case, such as "
            f"{spellings[twins[0].casefold()]!r} and {twins[0]!r}. They were read as two people."
        )
    if rounded := sorted(text for text in people if re.fullmatch(r"\d[.,]\d+E\+\d+", text)):
        yield (
            f"Ids such as {rounded[0]!r} seem to be long numbers that a spreadsheet rounded, which makes "
            "several people one. Save the column as text."
        )


# Signs of wrong labels that show without a model.


class LabelChecks:
    """A warning that quotes a path also gives its person's id, by which an erasure finds the warning."""

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._digests = bytearray()  # eight bytes a row
        self._frames: list[Row] = []

    def observe(self, row: Row, image: Image) -> None:
        self._rows.append(row)
        # Of the pixels, so that other metadata or another lossless format hides no copy.
        self._digests += hashlib.sha256(image.tobytes()).digest()[:8]
        if _is_full_frame(*image.size):
            self._frames.append(row)

    def warnings(self) -> list[str]:
        return [*self._conflicting_copies(), *self._sparse_cameras(), *self._full_frames()]

    def _copies(self) -> Iterator[list[Row]]:
        digests = np.frombuffer(self._digests, np.uint64)
        _, group, sizes = np.unique(digests, return_inverse=True, return_counts=True)
        groups: dict[int, list[Row]] = {}
        for index in np.flatnonzero(sizes[group] > 1):
            groups.setdefault(group[index], []).append(self._rows[index])
        return iter(groups.values())

    def _conflicting_copies(self) -> Iterator[str]:
        of_people, of_splits = [], []
        for copies in self._copies():
            if len(people := {row.person_id: row for row in copies if row.person_id}) > 1:
                of_people.append([*people.values()])
            if len(splits := {row.split: row for row in copies}) > 1:
                of_splits.append([*splits.values()])
        for conflicts, summary in (
            (of_people, "appear under two people or more. Keep each under its own person"),
            (of_splits, "appear in two splits or more, which can raise the scores. Keep each in one"),
        ):
            if conflicts:
                yield f"{len(conflicts)} images {summary}."
            for first, second, *_ in conflicts[:NAMED_IN_A_WARNING]:
                yield f"{_described(first)} is the same image as {_described(second)}."

    def _sparse_cameras(self) -> Iterator[str]:
        counts = Counter(row.camera for row in self._rows if row.camera)
        most = max(counts.values(), default=0)
        sparse = [
            f"{camera!r} ({count})"
            for camera, count in reversed(counts.most_common())
            if count <= most / (10 if count < FEW_IMAGES else 100)
        ]
        if sparse:
            yield (
                f"{len(sparse)} cameras have very few images, where the busiest has {most}: "
                f"{', '.join(sparse[:NAMED_IN_A_WARNING])}. Check whether their names are misspelt."
            )

    def _full_frames(self) -> Iterator[str]:
        if self._frames:
            yield (
                f"{len(self._frames)} images look like full frames, such as {_described(self._frames[0])}. "
                "Crop each to one upright person."
            )


def _is_full_frame(width: int, height: int) -> bool:
    return (width > height and width >= NARROWEST_FRAME) or (width, height) == UPRIGHT_FRAME


def _described(row: Row) -> str:
    """It quotes without escapes, behind which an erasure would not find the id."""
    facts = filter(None, [f"person '{row.person_id}'" if row.person_id else "no person", row.split])
    return f"'{row.path}' ({', '.join(facts)})"


# Decoding every listed image, so that no bad file is met during training.


def screen(
    files: Files,
    listing: Listing,
    report: Report,
    progress: Callable[[float], None],
    observe: Callable[[Row, Image], None] = lambda row, image: None,
) -> list[Row]:
    """The usable rows, which `observe` sees. The others go into the report, and too many are an error."""
    usable, rejected = [], list(listing.rejected)
    for done, listed in enumerate(listing.rows, 1):
        # Not before now: the list of erasures may know a person only by the spelling that the upload has.
        row = listed._replace(person_id=clean_id(listed.person_id))
        try:
            observe(row, _decode(files, row))
            usable.append(row)
        except DataError as fault:
            rejected.append(Rejected(row.path, str(fault)))
        progress(done / len(listing.rows))
    report.layout = listing.layout
    report.images = len(usable)
    report.people = len({row.person_id for row in usable} - {""})
    report.cameras = len({row.camera for row in usable} - {""})
    report.tracks = len({row.track for row in usable if row.track})
    report.examples, report.recordings = _examples(usable), recording_examples(usable)
    report.warnings += listing.warnings
    report.rejected = rejected[:MAX_LISTED_REJECTIONS]
    if len(rejected) > MAX_LISTED_REJECTIONS:
        report.warnings.append(f"Of {len(rejected)} rejected files, {MAX_LISTED_REJECTIONS} are listed.")
    total = len(usable) + len(rejected)
    if len(rejected) > MAX_REJECTED_SHARE * total:
        raise DataError(
            f"{len(rejected)} of {total} images were rejected, more than the limit of "
            f"{MAX_REJECTED_SHARE:.0%}. The first is {rejected[0].path}: {rejected[0].reason}. "
            "Mend or remove the files that the report lists."
        )
    if not usable:
        raise DataError("The upload lists no usable image. Check the manifest or the file names.")
    return usable


def _examples(rows: list[Row]) -> list[Example]:
    """From the first row to the last, and of each kind that there is."""
    kinds = {(row.split, bool(row.person_id), bool(row.track)): index for index, row in enumerate(rows)}
    chosen = (rows[index] for index in _spread(len(rows), kinds.values()))
    return [
        Example(row.path, row.person_id, row.camera, row.track.track_id if row.track else "", row.split or "")
        for row in chosen
    ]


def recording_examples(rows: Iterable[Row]) -> list[RecordingExample]:
    """A few of the recordings that the rows were cut from, of as many cameras as there is room for."""
    starts = {(row.camera, row.track.recording): row.origin.start for row in rows if row.track and row.origin}
    every = [
        RecordingExample(name or camera, camera, start.isoformat() if start else None)
        for (camera, name), start in starts.items()
    ]
    cameras = {one.camera: index for index, one in enumerate(every)}
    return [every[index] for index in _spread(len(every), cameras.values())]


def _spread(count: int, wanted: Iterable[int]) -> list[int]:
    evenly = [step * (count - 1) // (EXAMPLE_ROWS - 1) for step in range(EXAMPLE_ROWS)] if count else []
    return sorted([*dict.fromkeys([*wanted, *evenly])][:EXAMPLE_ROWS])


def _decode(files: Files, row: Row) -> Image:
    if not all(map(is_valid_id, (row.person_id, row.camera, *(row.track[1:3] if row.track else ())))):
        raise DataError(f"an id has a control character, or more than {MAX_ID_LENGTH} characters")
    if not (row.person_id or row.is_unnamed_track) and row.split in ("train", "query"):
        needs = "a person id or a track id" if row.split == "train" else "a person id"
        raise DataError(f"a {row.split} image needs {needs}; only the gallery may hold distractors")
    return images.decode(files[row.path].read(images.MAX_BYTES))
