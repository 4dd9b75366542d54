"""Centring cameras, and thresholds from a gallery's own people."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from math import inf
from pkgutil import resolve_name

import numpy as np
import pytest

from reidloop_engine.evaluation.calibration import RATES, Calibration
from reidloop_engine.search import false_alarms, unit_rows
from reidloop_engine.search import profile as profiles
from reidloop_engine.search.flat import Filter, digest_of, encode_labels
from reidloop_engine.search.index import ExactBlock, Segment
from reidloop_engine.search.profile import ProfiledIndex
from tests.support.crowds import sightings

NOON, MINUTE = datetime(2026, 3, 1, 12, tzinfo=UTC), timedelta(minutes=1)
ENROLLED, ABSENT = sightings(range(1000)), sightings(range(5000, 5200))
EVERYTHING, ALIKE = Filter(), 0.8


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


def alarm(index, rate=0.05, wanted=EVERYTHING, until=inf, centre=False, query=ABSENT[0][0]):
    return index.profile(centre, ALIKE).alarm(index, query, rate, wanted, until)


def alarms(index, rate, wanted, centre=False):
    centring, raised = index.profile(centre, ALIKE).centring(index), []
    for vector, (_, camera) in zip(*ABSENT, strict=True):
        query = centring.query(vector, digest_of(camera)) if centring else vector
        best = (centring.view(index) if centring else index).search(query, 1, wanted).scores[0]
        raised.append(best >= alarm(index, rate, wanted, inf, centre, query).threshold)
    return np.mean(raised)


@pytest.mark.parametrize(
    ("count", "wanted", "centre"),
    [
        (600, Filter(), False),
        (3000, Filter(), True),
        (3000, Filter(camera="c1", captured_before=NOON + 300 * MINUTE), False),
        (3000, Filter(captured_before=NOON + 12 * MINUTE), True),
    ],
)
def test_strangers_raise_alarms_at_the_rate_asked_for(count, wanted, centre):
    assert 0.1 / 1.5 < alarms(indexed(count), 0.1, wanted, centre) < 0.1 * 1.5


def test_the_rate_holds_among_items_that_were_not_surveyed(monkeypatch):
    monkeypatch.setattr(profiles, "SURVEYED_WHOLE", 0)
    monkeypatch.setattr(profiles, "SURVEYED_AT_ONCE", 400)
    index = indexed()
    assert alarm(index, 0.1).share < 0.3
    assert 0.1 / 2.5 < alarms(index, 0.1, EVERYTHING) < 0.1, "a sample errs toward fewer alarms"


def test_a_persons_items_with_no_id_do_not_pass_for_strangers():
    index, (vectors, labels) = indexed(300), sightings(range(100), shot=1)
    index.append(block(vectors, [(None, camera) for _, camera in labels], first_id=301))
    query = sightings([7], shot=2)[0][0]
    own = index.search(query, 2, Filter(camera="c0"))
    assert (set(own.ids), own.scores.min() > alarm(index, 0.1, query=query).threshold) == ({22, 322}, True)
    assert 0 < alarms(index, 0.1, EVERYTHING) < 0.1 * 1.5


def test_a_large_gallery_is_measured_a_step_at_a_time_to_the_same_end(monkeypatch):
    whole, large = alarm(indexed(600)), indexed(600)
    monkeypatch.setattr(profiles, "SURVEYED_AT_ONCE", 100)
    first, second = (alarm(large, 0.005, until=0) for _ in range(2))
    assert (first.share, second.share, second.supports(0.005)) == (pytest.approx(1 / 3), 0.5, False)
    assert alarm(large, 0.005).supports(0.005)
    assert alarm(large) == pytest.approx(whole, abs=1e-5)
    assert (whole.strangers, whole.people, whole.supports(0.004)) == (600, 200, False)


def test_a_new_filter_needs_no_new_survey(monkeypatch):
    index = indexed(1500)
    alarm(index)
    monkeypatch.setattr(false_alarms.Neighbours, "of", None)
    monkeypatch.setattr(profiles, "scores_with_others", None)
    for start in (0, 100, 700):
        wanted = Filter(captured_after=NOON + start * MINUTE, captured_before=NOON + (start + 300) * MINUTE)
        assert alarm(index, wanted=wanted, until=0).share == 1


def test_the_highest_pairs_give_the_threshold_that_all_pairs_give(monkeypatch):
    filters = [EVERYTHING, Filter(camera="c1"), Filter(captured_before=NOON + 150 * MINUTE)]
    monkeypatch.setattr(false_alarms, "NEIGHBOURS", 600)
    whole = indexed(600)
    expected = [alarm(whole, wanted=wanted).threshold for wanted in filters]
    for name, value in {"NEIGHBOURS": 32, "MOST_PAIRS": 3000, "FIRST_READ": 16}.items():
        monkeypatch.setattr(false_alarms, name, value)
    monkeypatch.setattr(profiles, "SURVEYED_AT_ONCE", 300)
    index = indexed(600)
    assert [alarm(index, wanted=wanted).threshold for wanted in filters] == pytest.approx(expected, abs=1e-5)
    assert len(index.profile(False, ALIKE)._neighbours.heights) == 3000


def test_the_survey_keeps_no_label_of_items_that_go_before_or_during_a_step(monkeypatch):
    monkeypatch.setattr(profiles, "SURVEYED_AT_ONCE", 1200)
    index, compare = indexed(2400), false_alarms.scores_with_others
    profile = index.profile(False, ALIKE)
    gone = profile._to_survey[[0, 1, 1200]]
    index.remove(gone[:1])

    def beside_a_removal(*sides):
        index.remove(gone[1:])
        return compare(*sides)

    monkeypatch.setattr(false_alarms, "scores_with_others", beside_a_removal)
    assert alarm(index).share == 1
    lost = np.flatnonzero(np.isin(profile._neighbours.ids, gone))
    assert len(lost) == 3
    assert not profile._neighbours.labels[:, lost].any()
    assert not np.isin(profile._neighbours.places, lost).any()


def test_counts_and_ranges_of_time_follow_relabelling_and_removal():
    index, later = indexed(10), Filter(captured_after=NOON + 100 * MINUTE)
    assert (index.count_with_named(later), index.count_timeless(EVERYTHING)) == ((0, 0), 0)
    labels = encode_labels([(None, "c0", NOON + 200 * MINUTE), ("p", "c0", None)])
    index.blocks[0].relabel(np.array([1, 2]), labels)
    assert (index.count_with_named(later), index.count_timeless(EVERYTHING)) == ((1, 0), 1)
    assert index.search(ABSENT[0][0], 5, later).ids.tolist() == [1]
    index.remove(np.array([2]))
    assert (index.count_with_named(EVERYTHING), index.count_timeless(EVERYTHING)) == ((9, 8), 0)


def test_others_are_answered_and_can_remove_items_while_strangers_are_measured(monkeypatch):
    index, compare, answers = indexed(600), false_alarms.scores_with_others, []
    before = alarm(index)

    def another_search():
        with index.lock:
            index.remove(np.array([1]))
        return alarm(index)

    def comparing(*sides):
        answers.append(pool.submit(another_search).result(timeout=60))
        return compare(*sides)

    index.append(block(*sightings(range(2000, 2100)), first_id=5000))
    monkeypatch.setattr(false_alarms, "scores_with_others", comparing)
    with ThreadPoolExecutor(1) as pool:
        after = alarm(index)
    assert (before.strangers, {one.strangers for one in answers}, after.strangers) == (600, {599}, 899)


def test_a_rate_beyond_the_strangers_gets_a_stricter_threshold_than_any_of_them_reach():
    heights = np.random.default_rng(0).exponential(size=200).astype(np.float32)
    found = [false_alarms.height_at(heights, rate) for rate in (0.1, 1 / 201, 1e-4, 1e-5)]
    assert ((heights > found[0]).sum(), found[1]) == (20, pytest.approx(heights.max()))
    assert found[3] - found[2] == pytest.approx(np.log(10), rel=0.5)
    pairs = Calibration(10_000, (0.2 - np.log10(RATES) / 10).tolist())
    assert [pairs.estimate(rate) for rate in (0.003, 1e-7)] == pytest.approx([0.4523, 0.9], abs=1e-3)


def test_centred_scores_are_the_cosines_of_centred_vectors_in_a_segment_too():
    index, (vectors, labels) = indexed(stored=2500), ENROLLED
    centring, cameras = centring_of(index), np.array([camera for _, camera in labels])
    means = {camera: vectors[cameras == camera].mean(axis=0) for camera in set(cameras)}
    centred = unit_rows(vectors - np.array([means[camera] for camera in cameras]))
    for vector, (_, camera) in zip(*sightings(range(5), shot=1), strict=True):
        exact, query = centred @ unit_rows(vector - means[camera]), centring.query(vector, digest_of(camera))
        hits = centring.view(index).search(query, 10, Filter())
        assert hits.scores == pytest.approx(exact[hits.ids - 1], abs=0.02)
        assert hits.scores == pytest.approx(-np.sort(-exact)[:10], abs=0.02)
        assert centring.query(vector, digest_of(None)) == pytest.approx(query), "it is guessed"
    one_camera = ProfiledIndex()
    one_camera.append(block(vectors[::3], labels[::3]))
    assert centring_of(indexed(60)) is centring_of(one_camera) is None


def centring_of(index):
    return index.profile(True, ALIKE).centring(index)


def test_centring_begins_with_the_item_that_makes_it_due_and_so_does_a_new_camera():
    index, (vectors, labels) = indexed(99), ENROLLED
    assert centring_of(index) is None
    index.append(block(vectors[99:100], labels[99:100], first_id=100))
    assert centring_of(index)

    index, new, scores = indexed(600), vectors[600:630:3], []
    for row, vector in enumerate(new):
        centred = centring_of(index)
        index.append(block(vector[None], [(f"n{row}", "new")], first_id=601 + row))
        scores.append(centring_of(index) is centred)
    assert scores == [True] * 9 + [False]


@pytest.mark.parametrize("ids", [True, False])
def test_a_cameras_regular_does_not_become_its_mean(ids):
    """Nine tenths of what the first camera saw are one person, who is then sought from another."""
    shots = np.array([sightings([0], shot=shot)[0] for shot in range(271)])
    vectors, labels = ENROLLED[0][3:93], ENROLLED[1][3:93] + [("p0", "c0")] * 270
    index = ProfiledIndex()
    labels = [(person if ids else None, camera) for person, camera in labels]
    index.append(block(np.vstack([vectors, shots[1:, 0]]), labels))
    centring = centring_of(index)
    hits = centring.view(index).search(centring.query(shots[0, 1], digest_of("c1")), 100, Filter())
    assert (hits.ids.min() > 90, hits.scores.min() > 0.7) == (True, True)


def test_a_search_waits_for_the_first_measurement_only_until_its_deadline(monkeypatch):
    index, measure = indexed(300), profiles.Profile.measure

    def beside_another_search(profile, index):
        with pytest.raises(TimeoutError):
            index.profile(False, ALIKE, until=0)
        measure(profile, index)

    monkeypatch.setattr(profiles.Profile, "measure", beside_another_search)
    assert index.profile(False, ALIKE) is index.profile(False, ALIKE, until=0)


@pytest.mark.parametrize("step", ["centring.Centring", "profile.cohort_of"])
def test_samples_are_read_again_without_the_lock_and_keep_nothing_that_goes_meanwhile(monkeypatch, step):
    index, path = indexed(2400), f"reidloop_engine.search.{step}"
    profile, compute, made = index.profile(True, ALIKE), resolve_name(path), []

    def remove():
        assert index.lock.acquire(blocking=False)
        index.remove(np.array([2]))
        index.lock.release()

    def beside_a_removal(*arguments):
        monkeypatch.undo()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(remove).result()
        result = compute(*arguments)
        made.append(weakref.ref(getattr(result, "vectors", result)))
        return result

    index.remove(np.array([1]))
    monkeypatch.setattr(path, beside_a_removal)
    assert profile.centring(index)
    assert alarm(index, centre=True)
    assert [one() for one in made] == [None]
    assert alarm(index, centre=True).strangers == 2398


def test_a_profile_follows_growth_and_keeps_nothing_of_removed_items():
    index = indexed(2400)
    profile, before = index.profile(True, ALIKE), alarm(index, centre=True)
    means, copies = weakref.ref(profile.centring(index)), weakref.ref(profile._strangers.items.vectors)
    gc.disable()
    try:
        index.remove(np.array([1, 2, 3]))
        assert means() is copies() is None
    finally:
        gc.enable()
    assert index.profile(True, ALIKE) is profile
    after = alarm(index, centre=True)
    assert (after.strangers, after.people) == (before.strangers - 3, before.people - 1)
    index.append(block(*sightings(range(2000, 2050)), first_id=5000))
    assert index.profile(True, ALIKE) is not profile
