"""From an upload to a report, a training set and an evaluation set."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from reidloop_engine.data import images, splitting
from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.data.label_checks import LabelChecks
from reidloop_engine.data.layouts import list_images
from reidloop_engine.data.listing import Row
from reidloop_engine.data.masking import mask_face
from reidloop_engine.data.report import Report, Splits
from reidloop_engine.data.screening import screen
from reidloop_engine.data.sources import Files, open_source
from reidloop_engine.data.splitting import MIN_EVALUATION_PEOPLE, MIN_TRAIN_PEOPLE
from reidloop_engine.errors import DataError

MAX_EVALUATION_SIDE = 512


@dataclass(frozen=True)
class History:
    """What earlier footage of the same site settled."""

    trained_people: frozenset[str] = frozenset()
    evaluation_people: frozenset[str] = frozenset()  # those of the evaluation set that is still kept


@dataclass
class Site:
    report: Report
    train: ImageSet | None = None  # None for evaluation only
    evaluation: ImageSet | None = None  # faces blurred; None where the earlier set goes on serving
    single_camera: bool = False


@contextmanager
def ingest(
    source: Path | IO[bytes],
    *,
    layout: str | None = None,
    train: bool = True,
    history: History | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> Iterator[Site]:
    """The site's images can be read inside the block. An unusable upload has `report.errors` and no sets."""
    report = Report()
    with ExitStack() as stack:
        try:
            files = stack.enter_context(open_source(source))
            checks = LabelChecks()
            rows = screen(files, list_images(files, layout), report, progress, checks.observe)
            report.warnings += checks.warnings()
            site = _divide(files, rows, report, train, history or History())
        except DataError as error:
            report.errors.append(str(error))
            site = Site(report)
        yield site


def _divide(files: Files, rows: list[Row], report: Report, train: bool, history: History) -> Site:
    given = {row.split for row in rows}
    train = train and bool(given & {"train", None})
    split_is_given = bool(given & {"query", "gallery"})
    needs_evaluation = not (train and history.evaluation_people)
    if not needs_evaluation:
        rows = _beside_earlier_evaluation(rows, history, report)
    elif not split_is_given:
        rows = splitting.hold_out(rows, everyone=not train, never=history.trained_people if train else ())
    training = [row for row in rows if row.split == "train" and train]
    tested = [row for row in rows if row.split != "train"]
    counts = Counter(row.split for row in tested)
    report.splits = Splits(len(training), counts["query"], counts["gallery"])

    site = Site(report)
    if train:
        _require_people(training, report, held_out=needs_evaluation and not split_is_given)
        labels = [Label(row.person_id, row.camera) for row in training]
        paths = [row.path for row in training]
        site.train = ImageSet(labels, lambda index: files[paths[index]].load(), paths)
    if needs_evaluation:
        report.warnings += _evaluation_warnings(training, tested, history, split_is_given)
        site.single_camera = _is_single_camera(tested, split_is_given)
        if site.single_camera:
            tested = [_as_own_camera(files, row) for row in tested]
        kept = _choose_evaluation(tested, report, split_is_given, site.single_camera)
        site.evaluation = _evaluation_set(files, kept)
    return site


def _evaluation_warnings(
    training: list[Row], tested: list[Row], history: History, split_is_given: bool
) -> Iterator[str]:
    learned = history.trained_people | {row.person_id for row in training}
    if both := learned & {row.person_id for row in tested}:
        yield f"{len(both)} people are in both training and evaluation, so the scores will be too high."
    if history.evaluation_people:
        yield "This upload is for evaluation only, and replaces the site's evaluation set."
    if not split_is_given and (unnamed := sum(not row.person_id for row in tested)):
        yield f"{unnamed} images have no person id, and serve as distractors in evaluation."


def _beside_earlier_evaluation(rows: list[Row], history: History, report: Report) -> list[Row]:
    training = [
        row._replace(split="train")
        for row in rows
        if row.split in ("train", None) and row.person_id and row.person_id not in history.evaluation_people
    ]
    if unused := len(rows) - len(training):
        report.warnings.append(
            f"{unused} images were left out: the site's stored evaluation set goes on serving, "
            "and its people are never trained on."
        )
    return training


def _require_people(training: list[Row], report: Report, *, held_out: bool) -> None:
    people = len({row.person_id for row in training})
    if people >= MIN_TRAIN_PEOPLE:
        return
    if held_out:
        raise DataError(
            f"Too few people: the upload has {report.people}, and the minimum is "
            f"{MIN_TRAIN_PEOPLE + MIN_EVALUATION_PEOPLE} ({MIN_TRAIN_PEOPLE} to train on and "
            f"{MIN_EVALUATION_PEOPLE} to hold out for evaluation). Add more people."
        )
    raise DataError(
        f"Too few people to train on: there are {people}, and the minimum is {MIN_TRAIN_PEOPLE}. Add more."
    )


def _is_single_camera(tested: list[Row], split_is_given: bool) -> bool:
    if split_is_given:
        return len(splitting.cameras_of(tested)) < 2
    return len(splitting.answerable_queries(tested)) < MIN_EVALUATION_PEOPLE


def _choose_evaluation(
    rows: list[Row], report: Report, split_is_given: bool, single_camera: bool
) -> list[Row]:
    def answerable(among: list[Row]) -> list[Row]:
        queries = splitting.answerable_queries(among)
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
    limit = splitting.MAX_GIVEN_EVALUATION_IMAGES if split_is_given else splitting.MAX_MADE_EVALUATION_IMAGES
    kept = answerable(splitting.cap_evaluation(usable, limit))
    if len(kept) < len(usable):
        report.warnings.append(f"The evaluation set keeps {len(kept)} of its {len(usable)} images.")
    return kept


def _as_own_camera(files: Files, row: Row) -> Row:
    """Scoring leaves out a person's images from the query's camera. This way it leaves out only copies."""
    return row._replace(camera=hashlib.sha256(files[row.path].load()).hexdigest()[:16])


def _evaluation_set(files: Files, rows: list[Row]) -> ImageSet:
    def read(index: int) -> bytes:
        image = images.decode(files[rows[index].path].load())
        image.thumbnail((MAX_EVALUATION_SIDE, MAX_EVALUATION_SIDE))
        return images.encode_jpeg(mask_face(image))

    return ImageSet([Label(row.person_id, row.camera, row.split or "gallery") for row in rows], read)
