"""Intervals, and where a score comes from."""

import numpy as np
import pytest

from reidloop_engine.data.image_set import ImageSet, Label, Track
from reidloop_engine.evaluation.diagnosis import RESULTS, WORST_QUERIES, diagnose, score_people
from reidloop_engine.evaluation.evaluate import score_images, score_set
from reidloop_engine.evaluation.metrics import Person, change_interval, mean_interval, score_interval
from reidloop_engine.search import unit_rows


def site(people=30):
    """The camera `dark` sees people badly."""
    random = np.random.default_rng(0)
    looks = random.normal(size=(people, 16))
    shots = [
        (person, camera, split)
        for person in range(people)
        for camera in ("dark", "door", "hall")
        for split in ("query", "gallery", "gallery")
    ]
    labels = [Label(str(person), camera, split) for person, camera, split in shots]
    vectors = [
        looks[one] + random.normal(size=16) * (3 if camera == "dark" else 0.3) for one, camera, _ in shots
    ]
    labels.append(Label("", "door", "gallery"))
    return ImageSet(labels, bytes), unit_rows(np.float32([*vectors, looks[0]]))


def mean_of(people):
    return np.average([one.score for one in people], weights=[one.queries for one in people])


def test_it_agrees_with_the_score_and_blames_the_bad_camera():
    images, vectors = site()
    found, labels = diagnose(images, vectors), images.labels
    assert mean_of(found.people) == pytest.approx(score_images(images, vectors).map, abs=1e-3)
    enrolled = np.roll(vectors, 1, axis=0)
    mapped = score_people(images, vectors, enrolled)
    assert mean_of(mapped) == pytest.approx(score_images(images, vectors, enrolled).map, abs=1e-3)

    assert ["dark" in (one.query_camera, one.gallery_camera) for one in found.cameras] == [True] * 4 + [
        False
    ] * 2
    for pair in found.cameras:
        wanted = {(pair.query_camera, "query"), (pair.gallery_camera, "gallery")}
        rows = [row for row, label in enumerate(labels) if label[1:] in wanted]
        alone = score_set(images.at(rows).labels, vectors[rows])
        assert (pair.map, pair.rank1) == pytest.approx((alone.map, alone.rank1), abs=0.01)
    assert diagnose(images, vectors, by_camera=False).cameras == []

    assert len({labels[one.image].person_id for one in found.worst}) == WORST_QUERIES
    assert [one.score for one in found.worst] == sorted(one.score for one in found.worst)
    assert found.worst[0].results[-1].rank > RESULTS
    for query in found.worst:
        asked = labels[query.image]
        assert any(one.is_right for one in query.results)
        for result in query.results:
            label = labels[result.image]
            assert (label.split, result.is_right) == ("gallery", label.person_id == asked.person_id)
            assert label[:2] != asked[:2]
            assert result.similarity == pytest.approx(vectors[query.image] @ vectors[result.image], abs=1e-3)


def test_held_out_tracks_stand_for_people():
    labelled, vectors = site()
    rows = [row for row, label in enumerate(labelled.labels) if label.person_id and label.split == "gallery"]
    labels = labelled.at(rows).labels
    images = ImageSet(
        [label._replace(person_id="") for label in labels],
        bytes,
        tracks=[Track(label.camera, label.person_id) for label in labels],
    )
    found = diagnose(images, vectors[rows])
    assert len(found.people) == 90
    assert mean_of(found.people) == pytest.approx(score_images(images, vectors[rows]).map, abs=1e-3)
    assert (found.cameras[0].query_camera, found.cameras[0].gallery_camera) == ("dark", "dark")
    for query in found.worst:
        (right,) = (one for one in query.results if one.is_right)
        assert images.tracks[right.image] == images.tracks[query.image]
        assert query.score == pytest.approx(100 / (1 + query.cause.strangers_ahead), rel=0.05)
        assert query.cause.pairs
        for pair in query.cause.pairs:
            assert images.tracks[pair.first] != images.tracks[pair.second]
            assert pair.similarity == pytest.approx(
                vectors[rows[pair.first]] @ vectors[rows[pair.second]], abs=1e-3
            )
            assert pair.similarity >= right.similarity - query.cause.camera_gain - 2e-3


def test_a_track_that_finds_its_own_end_first_is_told_that_the_camera_lowered_its_score():
    cameras = np.repeat(np.arange(2), 8)
    images = ImageSet(
        [Label("", f"c{camera}", "gallery") for camera in cameras],
        bytes,
        tracks=[Track(f"c{camera}", str(row // 2)) for row, camera in enumerate(cameras)],
    )
    # Nine tenths of each vector tell its camera, and one tenth its person.
    vectors = np.hstack([0.9**0.5 * np.eye(2)[cameras], 0.1**0.5 * np.eye(8).repeat(2, axis=0)])
    worst = diagnose(images, np.float32(vectors)).worst[0]
    assert (worst.results[0].is_right, worst.score) == (True, 0.99)
    assert (worst.cause.camera_gain, worst.cause.strangers_ahead) == (0.9, 100)
    assert [pair.similarity for pair in worst.cause.pairs] == [0.9] * 4


def test_an_interval_narrows_with_people_and_not_with_their_images():
    scores = np.random.default_rng(0).uniform(0, 100, 400)
    few, many_images, many = (
        score_interval([Person(queries, score) for score in scores[:people]])
        for people, queries in ((10, 1), (10, 40), (400, 1))
    )
    assert (few.low, few.high, few.too_few) == (many_images.low, many_images.high, True)
    assert (many.high - many.low) / 2 == pytest.approx(1.96 * scores.std() / 20, rel=0.1)
    # Clopper and Pearson's exact interval for four successes in four.
    assert score_interval([Person(1, 100)] * 4).low == pytest.approx(100 * 0.025**0.25, abs=3)
    halved = mean_interval([(scores.mean(), many)] * 4)
    assert halved.high - halved.low == pytest.approx((many.high - many.low) / 2, abs=0.02)


def test_a_paired_difference_sees_what_two_intervals_would_hide():
    random = np.random.default_rng(0)
    before = [Person(2, score) for score in random.uniform(10, 90, 30)]
    after = [Person(2, one.score + random.normal(2, 1)) for one in before]
    assert score_interval(after).low < score_interval(before).high
    assert 1 < change_interval(before, after).low < 2 < change_interval(before, after).high < 3
    assert (change_interval(before, before).low, change_interval(before, before).high) == (0, 0)
