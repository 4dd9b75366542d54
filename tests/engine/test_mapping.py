import numpy as np
import pytest

from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.evaluation.calibration import RATES, Calibration, calibrate, strictest
from reidloop_engine.evaluation.metrics import score
from reidloop_engine.search.map_fitting import (
    FITTED_IMAGES,
    MEASURED_IMAGES,
    fit_map,
    fitting_images,
    measure_maps,
    rows_to_measure,
)
from reidloop_engine.search.maps import MapPair


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def crowd(seed, people=200, size=32):
    """Each person once as a query and once in the gallery."""
    random = np.random.default_rng(seed)
    labels = [Label(str(person), split, split) for split in ("query", "gallery") for person in range(people)]
    centres = np.tile(random.normal(size=(people, size)), (2, 1))
    return labels, unit(centres + 0.7 * random.normal(size=centres.shape))


@pytest.mark.parametrize("size", [32, 48])
def test_maps_carry_new_people_between_unrelated_embeddings_of_any_size(size):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(size, 32)))[0].T
    seen, (labels, old) = crowd(1)[1], crowd(2)
    fitted = MapPair(fit_map(seen, unit(seen @ turn + 0.02)), fit_map(unit(seen @ turn + 0.02), seen))
    new = unit(old @ turn + 0.02)

    scores = measure_maps(MapPair.from_bytes(fitted.to_bytes()), ImageSet(labels, bytes), old, new)
    assert 50 < scores.new < 99
    assert (scores.forward, scores.backward) == pytest.approx((scores.new, scores.old), abs=1.5)
    assert (fitted.forward(old) * new).sum(1).min() > 0.99, "so mapped and own vectors rank alike"
    shuffled = MapPair(fit_map(seen, unit(seen[::-1] @ turn)), fitted.backward)
    assert measure_maps(shuffled, ImageSet(labels, bytes), old, new).forward < 10


def test_a_few_images_do_not_collapse_the_directions_that_they_miss():
    few, others = crowd(1, people=2)[1], crowd(2)[1]
    np.testing.assert_allclose(fit_map(few, few)(others), others, atol=1e-5)


def test_large_sets_are_sampled_and_memories_keep_their_share():
    def images(name, count):
        labels = [
            Label(f"{name}{row // 2}", str(row % 2), ("query", "gallery")[row % 2]) for row in range(count)
        ]
        return ImageSet(labels, lambda row: labels[row].person_id)

    drawn = fitting_images(images("site", 3 * FITTED_IMAGES), [images("old", 10), images("older", 20)])
    assert len(drawn) == FITTED_IMAGES + 30
    assert [drawn.read(row) for row in range(len(drawn))] == [label.person_id for label in drawn.labels]
    large = images("site", 3 * MEASURED_IMAGES)
    assert [len(own) for own in large.at(rows_to_measure(large)).by_person.values()] == [2] * 1000


def test_each_threshold_is_the_lowest_that_keeps_its_rate():
    labels, vectors = crowd(3)
    halves = vectors[:200], labels[:200], vectors[200:], labels[200:]
    calibration, impostors = calibrate(*halves), (vectors[:200] @ vectors[200:].T)[~np.eye(200, dtype=bool)]
    assert (calibration.pairs, calibration.rates[-1]) == (200 * 199, 5e-5)
    assert calibration.threshold() == score(*halves).threshold
    for rate in calibration.rates:
        threshold = calibration.threshold(rate)
        assert (impostors >= threshold).mean() <= rate < (impostors >= threshold - 0.002).mean()
    assert calibrate(vectors[:1], labels[:1], vectors[200:201], labels[200:201]) is None


def test_the_strictest_site_with_enough_pairs_sets_each_threshold():
    rising, tiny = np.linspace(0.2, 0.8, len(RATES)).tolist(), Calibration(84, [0.9] * len(RATES))
    every = strictest([Calibration(3000, rising), tiny, Calibration(5000, [0.5] * len(RATES))])
    assert (every.threshold(0.1), every.threshold(1e-6), every.rates[-1]) == (0.5, 0.8, 2e-4)
    assert strictest([tiny, Calibration(500, rising)]) == Calibration(500, rising)
