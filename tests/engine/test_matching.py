"""Centring cameras, and thresholds from a gallery's own people."""

import gc
import weakref
from datetime import UTC, datetime, timedelta
from math import inf

import numpy as np
import pytest

from reidloop_engine.evaluation.calibration import RATES, Calibration
from reidloop_engine.index import unit_rows
from reidloop_engine.index.blocks import ExactBlock, Segment
from reidloop_engine.index.labels import Filter, encode_labels
from reidloop_engine.matching import strangers
from reidloop_engine.matching.profiled_index import ProfiledIndex
from tests.support.crowds import sightings

NOON, MINUTE = datetime(2026, 3, 1, 12, tzinfo=UTC), timedelta(minutes=1)
ENROLLED, ABSENT = sightings(range(1000)), sightings(range(5000, 5200))


def block(vectors, labels, first_id=1):
    times = (NOON + row * MINUTE for row in range(len(labels)))
    encoded = encode_labels((*label, time) for label, time in zip(labels, times, strict=True))
    return ExactBlock(first_id + np.arange(len(labels)), encoded, vectors.copy())


def indexed(count=3000, stored=0):
    """So many of its first items are in a compressed segment."""
    index, (vectors, labels) = ProfiledIndex(), ENROLLED
    index.append(block(vectors[:count], labels[:count]))
    if stored:
        index.replace(0, stored, Segment.compress(block(vectors[:stored], labels[:stored])))
    return index


def alarms(index, rate, wanted, centre=False):
    profile, raised = index.profile(centre), []
    for vector, (_, camera) in zip(*ABSENT, strict=True):
        query = profile.query(vector, camera)
        best = profile.searched(index).search(query, 1, wanted).scores[0]
        raised.append(best >= profile.alarm(index, query, rate, wanted, inf).threshold)
    return np.mean(raised)


@pytest.mark.parametrize(
    ("count", "wanted", "centre"),
    [
        (600, Filter(), False),
        (3000, Filter(), True),
        (3000, Filter(camera="c1", captured_before=NOON + 300 * MINUTE), False),
    ],
)
def test_strangers_raise_alarms_at_the_rate_asked_for(count, wanted, centre):
    assert 0.1 / 1.5 < alarms(indexed(count), 0.1, wanted, centre) < 0.1 * 1.5


def test_a_large_gallery_is_measured_a_step_at_a_time_to_the_same_end(monkeypatch):
    query, small, large = ABSENT[0][0], indexed(600), indexed(600)
    whole = small.profile(False).alarm(small, query, 0.05, Filter(), inf)
    monkeypatch.setattr(strangers, "SCANNED_WHOLE", 0)
    monkeypatch.setattr(strangers, "SEARCHED_AT_ONCE", 25)
    first, again = (large.profile(False).alarm(large, query, 0.05, Filter(), until=0) for _ in range(2))
    assert first == again
    assert (first.strangers, first.supports(0.05)) == (25, False)
    assert large.profile(False).alarm(large, query, 0.05, Filter(), inf) == pytest.approx(whole, abs=1e-5)
    assert (whole.strangers, whole.people, whole.supports(0.005), whole.supports(0.004)) == (
        600,
        200,
        True,
        False,
    )


def test_a_sliding_range_of_time_is_measured_again_only_once_it_has_moved():
    index = indexed()

    def measured(start, until):
        wanted = Filter(captured_after=NOON + start * MINUTE, captured_before=NOON + (start + 500) * MINUTE)
        return index.profile(False).alarm(index, ABSENT[0][0], 0.05, wanted, until).strangers

    assert [measured(0, inf), measured(10, 0), measured(100, 0)] == [3000, 3000, strangers.SCANNED_AT_ONCE]


def test_a_rate_beyond_the_strangers_gets_a_stricter_threshold_than_any_of_them_reach():
    heights = np.random.default_rng(0).exponential(size=200).astype(np.float32)
    found = [strangers.height_at(heights, rate) for rate in (0.1, 1 / 201, 1e-4, 1e-5)]
    assert ((heights > found[0]).sum(), found[1]) == (20, pytest.approx(heights.max()))
    assert found[3] - found[2] == pytest.approx(np.log(10), rel=0.5)
    pairs = Calibration(10_000, (0.2 - np.log10(RATES) / 10).tolist())
    assert [pairs.estimate(rate) for rate in (0.003, 1e-7)] == pytest.approx([0.4523, 0.9], abs=1e-3)


def test_centred_scores_are_the_cosines_of_centred_vectors_in_a_segment_too():
    index, (vectors, labels) = indexed(stored=2500), ENROLLED
    profile, cameras = index.profile(True), np.array([camera for _, camera in labels])
    means = {camera: vectors[cameras == camera].mean(axis=0) for camera in set(cameras)}
    centred = unit_rows(vectors - np.array([means[camera] for camera in cameras]))
    for vector, (_, camera) in zip(*sightings(range(5), shot=1), strict=True):
        exact = centred @ unit_rows(vector - means[camera])
        hits = profile.searched(index).search(profile.query(vector, camera), 10, Filter())
        assert hits.scores == pytest.approx(exact[hits.ids - 1], abs=0.02)
        assert hits.scores == pytest.approx(-np.sort(-exact)[:10], abs=0.02)
        assert profile.query(vector, None) == pytest.approx(profile.query(vector, camera)), "it is guessed"
    one_camera = ProfiledIndex()
    one_camera.append(block(vectors[::3], labels[::3]))
    assert indexed(60).profile(True).centring is one_camera.profile(True).centring is None


def test_a_profile_follows_growth_and_keeps_nothing_of_removed_items():
    index = indexed(2400)
    profile = index.profile(True)
    before = profile.alarm(index, ABSENT[0][0], 0.05, Filter(), inf)
    means, wiped = weakref.ref(profile.centring), [*ENROLLED[0][:3]]
    gc.disable()
    try:
        index.remove(np.array([1, 2, 3]))
        assert means() is None
    finally:
        gc.enable()
    held = [one.vectors for one in vars(profile).values() if hasattr(one, "vectors")]
    assert [any((vectors == one).all(axis=1).any() for one in wiped) for vectors in held] == [False]
    assert index.profile(True) is profile
    after = profile.alarm(index, ABSENT[0][0], 0.05, Filter(), 0)
    assert (after.strangers, after.people) == (before.strangers - 3, before.people - 1)
    index.append(block(*sightings(range(2000, 2050)), first_id=5000))
    assert index.profile(True) is not profile
