"""Retrieval metrics by cosine ranking, a chunk of queries at a time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from reidloop_engine.data.image_set import Label
from reidloop_engine.errors import DataError
from reidloop_engine.index import Vectors

CHUNK_CELLS = 2**24  # 64 MB of similarities at a time
THRESHOLDS = np.linspace(-1, 1, 1001, dtype=np.float32)
FALSE_MATCH_RATE = 0.001


def shortened(figure: float, decimals: int = 2) -> float:
    """Drop the further decimals, unless the figure would then read differently with one decimal fewer.

    Tables and the gate print one decimal fewer than replies hold, and 32.651 must not become 32.6 by way
    of 32.65.
    """
    short = round(figure, decimals)
    return short if round(short, decimals - 1) == round(figure, decimals - 1) else figure


@dataclass(frozen=True)
class Scores:
    """In percent, but for the threshold."""

    map: float
    rank1: float
    rank5: float
    rank10: float
    minp: float
    threshold: float  # the lowest cosine that at most FALSE_MATCH_RATE of the pairs of two people reach


def score(
    queries: Vectors, query_labels: Sequence[Label], gallery: Vectors, gallery_labels: Sequence[Label]
) -> Scores:
    """A person's gallery images from the query's camera are left out. Ties count against the query."""
    columns_of = defaultdict(list)
    for column, label in enumerate(gallery_labels):
        if label.person_id:
            columns_of[label.person_id].append(column)
    cameras = np.array([label.camera for label in gallery_labels])
    per_query = []
    impostors_at = np.zeros(len(THRESHOLDS), np.int64)
    impostors = 0
    chunk = max(1, CHUNK_CELLS // max(1, len(gallery)))
    for start in range(0, len(queries), chunk):
        similarities = queries[start : start + chunk] @ gallery.T
        # A threshold that already lets too many pairs through is ruled out, whatever the other queries bring.
        ruled_out = THRESHOLDS[impostors_at > FALSE_MATCH_RATE * len(queries) * len(gallery)]
        floor = ruled_out.max(initial=-2)
        for row, label in zip(similarities, query_labels[start : start + chunk], strict=True):
            own = np.array(columns_of.get(label.person_id, []), np.intp)
            matches = np.sort(row[own[cameras[own] != label.camera]])
            if len(matches):
                row[own] = -np.inf
                others = np.sort(row[row >= min(floor, matches[0])])  # the rest change no figure
                per_query.append(query_scores(matches, others))
                impostors_at += _at_least(others, THRESHOLDS)
                impostors += len(row) - len(own)
    if not per_query:
        raise DataError("No query has a match in the gallery, so nothing can be scored.")
    means = (100 * np.mean(per_query, axis=0)).tolist()
    allowed = THRESHOLDS[impostors_at <= FALSE_MATCH_RATE * impostors]
    threshold = float(allowed[0]) if impostors and len(allowed) else 1.0
    return Scores(means[0], means[1], means[2], means[3], means[4], round(threshold, 3))


def _at_least(ascending: Vectors, values: Vectors) -> npt.NDArray[np.intp]:
    return len(ascending) - np.searchsorted(ascending, values)


def query_scores(matches: Vectors, others: Vectors) -> tuple[float, ...]:
    """Average precision, hits at 1, 5 and 10, and the inverse negative penalty. Both inputs ascend."""
    hits, misses = _at_least(matches, matches), _at_least(others, matches)
    precision = hits / (hits + misses)
    return precision.mean(), misses[-1] < 1, misses[-1] < 5, misses[-1] < 10, precision[0]
