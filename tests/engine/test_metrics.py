import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from reidloop_engine.data.image_set import Label
from reidloop_engine.errors import DataError
from reidloop_engine.evaluation import metrics
from reidloop_engine.search import FlatIndex


def draw(seed, count, people):
    centres = np.random.default_rng(0).normal(size=(people + 1, 16))
    random = np.random.default_rng(seed)
    ids = random.integers(people + 1, size=count)
    vectors = (centres[ids] + random.normal(size=(count, 16))).astype(np.float32)
    labels = [Label(str(person or ""), str(random.integers(3))) for person in ids]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), labels


def each_query(queries, query_labels, gallery, gallery_labels):
    for vector, query in zip(queries, query_labels, strict=True):
        counted = [index for index, label in enumerate(gallery_labels) if label[:2] != query[:2]]
        relevant = np.array([gallery_labels[index].person_id == query.person_id for index in counted])
        if query.person_id and relevant.any():
            yield relevant, gallery[counted] @ vector


@pytest.mark.parametrize("chunk_cells", [1, 2000, 2**24])
def test_chunked_scores_equal_a_plain_loop(monkeypatch, chunk_cells):
    monkeypatch.setattr(metrics, "CHUNK_CELLS", chunk_cells)
    data = (*draw(1, 80, 40), *draw(2, 150, 40))
    expected = []
    for relevant, similarities in each_query(*data):
        ranks = 1 + np.flatnonzero(relevant[np.argsort(-similarities)])
        average_precision = np.mean([found / rank for found, rank in enumerate(ranks, 1)])
        expected.append([average_precision, *(ranks[0] <= k for k in (1, 5, 10)), len(ranks) / ranks[-1]])
    assert len(expected) < 80, "some queries should have no match"

    scores = metrics.score(*data)

    found = [scores.map, scores.rank1, scores.rank5, scores.rank10, scores.minp]
    assert found == pytest.approx(100 * np.mean(expected, axis=0))


@pytest.mark.parametrize("ties", [False, True])
def test_map_equals_scikit_learns_average_precision(ties):
    (queries, query_labels), (gallery, gallery_labels) = draw(3, 50, 10), draw(4, 200, 10)
    if ties:
        queries, gallery = np.sign(queries) / 4, np.sign(gallery) / 4
    data = queries, query_labels, gallery, gallery_labels
    expected = np.mean([average_precision_score(*query) for query in each_query(*data)])
    assert metrics.score(*data).map == pytest.approx(100 * expected)


@pytest.mark.parametrize("chunk_cells", [1, 2**24])
def test_the_threshold_is_the_lowest_that_keeps_the_false_match_rate(monkeypatch, chunk_cells):
    monkeypatch.setattr(metrics, "CHUNK_CELLS", chunk_cells)
    data = (*draw(5, 200, 30), *draw(6, 500, 30))
    impostors = np.concatenate([similarities[~relevant] for relevant, similarities in each_query(*data)])
    threshold = metrics.score(*data).threshold
    assert (
        np.mean(impostors >= threshold) <= metrics.FALSE_MATCH_RATE < np.mean(impostors >= threshold - 0.002)
    )


def test_scoring_never_holds_all_similarities_at_once(monkeypatch):
    monkeypatch.setattr(metrics, "CHUNK_CELLS", 2**16)
    vectors = np.random.default_rng(0).standard_normal((4000, 8), np.float32)
    labels = [Label(str(row % 1000), str(row // 1000)) for row in range(4000)]
    tracemalloc.start()
    try:
        metrics.score(vectors[:1000], labels[:1000], vectors, labels)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1000 * 4000 * vectors.itemsize / 4


def test_nothing_to_score_is_an_error():
    vectors = np.ones((1, 1), np.float32)
    with pytest.raises(DataError, match="No query has a match"):
        metrics.score(vectors, [Label("a", "1")], vectors, [Label("a", "1")])


def test_the_index_ranks_exactly_and_filters_before_it_cuts():
    vectors, _ = draw(7, 100, 10)
    index, order = FlatIndex(np.arange(100), vectors), np.argsort(-vectors @ vectors[0]).tolist()
    assert [item for item, _ in index.search(vectors[0], 5)] == order[:5]
    assert [item for item, _ in index.search(vectors[0], 5, among=np.array(order[-3:]))] == order[-3:]
