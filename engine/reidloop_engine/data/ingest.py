"""Turning an upload into a report, a training set and an evaluation set."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from reidloop_engine.data import images, splits
from reidloop_engine.data.archives import Files, open_source
from reidloop_engine.data.checks import LabelChecks, check_ids, screen
from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.data.layouts import list_images
from reidloop_engine.data.listing import WOULD_DELETE_LABELS, Report, Row, Splits
from reidloop_engine.data.masking import mask_face
from reidloop_engine.data.splits import MIN_EVALUATION_PEOPLE, MIN_TRAIN_PEOPLE
from reidloop_engine.errors import DataError

MAX_EVALUATION_SIDE = 512


def _image_set(
    rows: list[Row], labels: list[Label], read: Callable[[int], bytes], paths: Sequence[str]
) -> ImageSet:
    if not any(row.track for row in rows):
        return ImageSet(labels, read, paths)
    return ImageSet(labels, read, paths, [row.track for row in rows], [row.frame for row in rows])


def training_set(files: Files, rows: list[Row]) -> ImageSet:
    paths = [row.path for row in rows]
    labels = [Label(row.person_id, row.camera) for row in rows]
    return _image_set(rows, labels, lambda index: files[paths[index]].load(), paths)


def evaluation_set(files: Files, rows: list[Row], *, with_tracks: bool) -> ImageSet:
    def read(index: int) -> bytes:
        image = images.decode(files[rows[index].path].load())
        image.thumbnail((MAX_EVALUATION_SIDE, MAX_EVALUATION_SIDE))
        return images.encode_jpeg(mask_face(image, tracked=bool(rows[index].track)))

    labels = [Label(row.person_id, row.camera, row.split or "gallery") for row in rows]
    return _image_set(rows, labels, read, ()) if with_tracks else ImageSet(labels, read)


@dataclass(frozen=True)
class History:
    """What earlier footage of the same site settled."""

    trained_people: frozenset[str] = frozenset()
    evaluation_people: frozenset[str] = frozenset()  # those of the evaluation sets that are still kept
    has_held_out_tracks: bool = False  # the set that is still kept has tracks in place of people
    can_be_estimated: bool = False  # the live model has learned the site, so an update can do without a set
    trained_tracks: frozenset[str] = frozenset()  # the keys of this upload's that came with an earlier one
    tested_tracks: frozenset[str] = frozenset()  # those of them that the site is scored on


@dataclass
class Site:
    report: Report
    train: ImageSet | None = None  # None for evaluation only
    evaluation: ImageSet | None = None  # faces blurred; None where an earlier set or an estimate serves
    single_camera: bool = False
    split_is_given: bool = False  # the upload has query and gallery rows, so none were held out of it
    new_footage: ImageSet | None = None  # like `evaluation`, to judge this upload beside an earlier set


@contextmanager
def ingest(
    source: Path | IO[bytes] | Files,
    *,
    train: bool = True,
    history: History | None = None,
    progress: Callable[[float], None] = lambda _: None,
    **reading: Any,
) -> Iterator[Site]:
    """The site's images can be read inside the block. An unusable upload has `report.errors` and no sets.

    `reading` is passed on to `list_images`.
    """
    report, history = Report(), history or History()
    with ExitStack() as stack:
        try:
            files = source if isinstance(source, dict) else stack.enter_context(open_source(source))
            listing, checks = list_images(files, **reading), LabelChecks()
            rows = screen(files, listing, report, progress, checks.observe)
            report.warnings += check_ids(rows, history.trained_people | history.evaluation_people)
            report.warnings += checks.warnings()
            site = _divide(files, rows, report, train, history)
        except DataError as error:
            report.errors.append(str(error))
            site = Site(report)
        yield site


def _divide(files: Files, rows: list[Row], report: Report, train: bool, history: History) -> Site:
    rows = [row for row in rows if not (row.track and row.track.key in history.tested_tracks)]
    given = {row.split for row in rows}
    train = train and bool(given & {"train", None})
    if history.evaluation_people and not train:
        raise DataError(WOULD_DELETE_LABELS)
    split_is_given = bool(given & {"query", "gallery"})
    tracked = [row._replace(split="train") for row in rows if row.is_unnamed_track]
    rows = [row for row in rows if not row.is_unnamed_track]
    if history.evaluation_people:
        return _divide_new_footage(files, rows, tracked, report, history)
    if not split_is_given:
        by_tracks = bool(tracked) and not splits.people_suffice(rows, tracked, history.trained_people)
        is_short_of_people = history.can_be_estimated and not splits.can_spare(rows, history.trained_people)
        if train and history.has_held_out_tracks and (by_tracks or is_short_of_people):
            return _divide_new_footage(files, rows, tracked, report, history)
        is_short_of_tracks = not splits.can_spare_tracks(tracked, history.trained_tracks)
        is_short = is_short_of_tracks if by_tracks else is_short_of_people
        if train and history.can_be_estimated and is_short:
            return _learn_whole(files, rows, tracked, report)
        if by_tracks:
            return _divide_tracks(files, rows, tracked, report, train, history)
        rows = splits.hold_out(rows, everyone=not train, never=history.trained_people if train else ())
    training = [row for row in rows + tracked if row.split == "train" and train]
    tested = [row for row in rows if row.split != "train"]
    counts = Counter(row.split for row in tested)
    report.splits = Splits(len(training), counts["query"], counts["gallery"])

    site = Site(report, split_is_given=split_is_given)
    if train:
        _require_enough(training, report, held_out=not split_is_given)
        site.train = training_set(files, training)
    report.warnings += _evaluation_warnings(training, tested, history, split_is_given)
    site.single_camera = splits.is_single_camera(tested, split_is_given)
    if site.single_camera:
        tested = [splits.as_own_camera(files, row) for row in tested]
    kept = splits.choose(tested, report, split_is_given, site.single_camera)
    site.evaluation = evaluation_set(files, kept, with_tracks=False)
    return site


def _divide_new_footage(
    files: Files, others: list[Row], tracked: list[Row], report: Report, history: History
) -> Site:
    """For a site that has a stored set, whose people are never trained on."""
    site, known = Site(report), history.evaluation_people
    held = splits.hold_out_new_people(others, history.trained_people, known)
    site.single_camera = splits.is_single_camera(held, split_is_given=False)
    tested = [splits.as_own_camera(files, row) for row in held] if site.single_camera else held
    try:
        tested = splits.choose(tested, Report(), split_is_given=False, single_camera=site.single_camera)
    except DataError:
        tested = []
    is_given = any(row.split in ("query", "gallery") for row in others)
    has_people = tested and (is_given or splits.people_suffice(others, tracked, history.trained_people))
    if by_tracks := not has_people and splits.can_spare_tracks(tracked, history.trained_tracks):
        tracked, tested = splits.hold_out_tracks(tracked, everything=False, never=history.trained_tracks)
        site.single_camera = False
    untrained = known | {row.person_id for row in tested} | {""}
    named = [row for row in others if row.split in ("train", None) and row.person_id not in untrained]
    training = [row._replace(split="train") for row in named] + tracked
    counts = Counter(row.split for row in tested)
    report.splits = Splits(len(training), counts["query"], counts["gallery"])
    if unused := len(others) - len(named) - (0 if by_tracks else len(tested)):
        report.warnings.append(
            f"{unused} images were left out, since they can be neither trained on nor tested. Training "
            "takes nobody of the site's stored evaluation set, and no image without a person id or a track."
        )
    _require_enough(training, report, held_out=False)
    site.train = training_set(files, training)
    if tested:
        site.new_footage = evaluation_set(files, tested, with_tracks=by_tracks)
    else:
        report.warnings.append(
            "This upload has too few people who were never trained on, and too few tracks, to hold any out. "
            "The update gets no score on its own footage, and is judged on the site's stored set alone."
        )
    return site


def _learn_whole(files: Files, others: list[Row], tracked: list[Row], report: Report) -> Site:
    """For a learned site, such as one of regulars, that brings too few strangers to be judged on."""
    training = [row._replace(split="train") for row in others if row.person_id] + tracked
    report.splits = Splits(len(training), 0, 0)
    _require_enough(training, report, held_out=False)
    if nameless := sum(not row.person_id for row in others):
        report.warnings.append(f"{nameless} images have no person id and no track id, and were left out.")
    report.warnings.append(
        "The site has no evaluation set, and this upload has too few new people or tracks to make one. "
        "All of it is learned, and the gate judges the site by an estimate. "
        "To measure it again, add people who were never trained on."
    )
    return Site(report, training_set(files, training))


def _divide_tracks(
    files: Files, others: list[Row], tracked: list[Row], report: Report, train: bool, history: History
) -> Site:
    """For an upload whose person ids, if it has any, are too few to evaluate on."""
    never = history.trained_tracks if splits.can_spare_tracks(tracked, history.trained_tracks) else ()
    tracked, held = splits.hold_out_tracks(tracked, everything=not train, never=never)
    if seen := {row.track.key for row in held if row.track} & history.trained_tracks:
        report.warnings.append(
            f"{len(seen)} of the held-out tracks came with an earlier upload, so the scores may be too high."
        )
    report.warnings.append(
        f"There are too few person ids to evaluate on, so {len({row.track for row in held})} tracks were "
        "held out for a label-free score. Add query and gallery rows with person ids to measure mAP."
    )
    if nameless := sum(not row.person_id for row in others):
        report.warnings.append(f"{nameless} images have no person id and no track id, and were left out.")
    if not train and history.has_held_out_tracks:
        report.warnings.append("This upload is for evaluation only, and replaces the site's held-out tracks.")
    training = [row for row in others if row.person_id] + tracked if train else []
    report.splits = Splits(len(training), 0, len(held))
    if train:
        _require_enough(training, report, held_out=True)
    return Site(
        report,
        training_set(files, training) if train else None,
        evaluation_set(files, held, with_tracks=True),
    )


def _evaluation_warnings(
    training: list[Row], tested: list[Row], history: History, split_is_given: bool
) -> Iterator[str]:
    learned = history.trained_people | {row.person_id for row in training}
    if both := (learned - {""}) & {row.person_id for row in tested}:
        yield f"{len(both)} people are in both training and evaluation, so the scores will be too high."
    if history.has_held_out_tracks:
        yield "This upload has person ids to evaluate on, which replace the site's held-out tracks."
    if not split_is_given and (unnamed := sum(not row.person_id for row in tested)):
        yield f"{unnamed} images have no person id, and serve as distractors in evaluation."


def _require_enough(training: list[Row], report: Report, *, held_out: bool) -> None:
    people = len({row.person_id for row in training} - {""})
    tracks = len({row.track for row in training if not row.person_id})
    if people >= MIN_TRAIN_PEOPLE or people + tracks >= splits.MIN_TRAIN_TRACKS:
        return
    if tracks or (report.tracks and not report.people):
        raise splits.too_few(report.tracks, held_out=held_out)
    if held_out:
        raise DataError(
            f"Too few people: the upload has {report.people}, and the minimum is "
            f"{MIN_TRAIN_PEOPLE + MIN_EVALUATION_PEOPLE} ({MIN_TRAIN_PEOPLE} to train on and "
            f"{MIN_EVALUATION_PEOPLE} to hold out for evaluation). Add more people."
        )
    raise DataError(
        f"Too few people to train on: there are {people}, and the minimum is {MIN_TRAIN_PEOPLE}. Add more."
    )
