"""Choosing the rows of an evaluation set that has person ids."""

import hashlib

from reidloop_engine.data import splitting
from reidloop_engine.data.listing import Row
from reidloop_engine.data.report import Report
from reidloop_engine.data.sources import Files
from reidloop_engine.data.splitting import MIN_EVALUATION_PEOPLE
from reidloop_engine.errors import DataError


def is_single_camera(tested: list[Row], split_is_given: bool) -> bool:
    if split_is_given:
        return len(splitting.cameras_of(tested)) < 2
    return len(splitting.answerable_queries(tested)) < MIN_EVALUATION_PEOPLE


def choose(rows: list[Row], report: Report, split_is_given: bool, single_camera: bool) -> list[Row]:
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


def as_own_camera(files: Files, row: Row) -> Row:
    """Scoring leaves out a person's images from the query's camera. This way it leaves out only copies."""
    return row._replace(camera=hashlib.sha256(files[row.path].load()).hexdigest()[:16])
