"""Linking tracks as they arrive, and the benchmark's measure of it."""

import numpy as np
import pytest

from benchmarks.people import Tracks, as_filmed, as_visits, generated, group, quality
from reidloop_engine.linking.clustering import link, link_arrivals
from reidloop_engine.linking.constraints import find_successions
from reidloop_engine.search import unit_rows


def crowd(people, cameras, passes=1):
    random = np.random.default_rng(0)
    camera, _, person = np.indices((cameras, passes, people)).reshape(3, -1)
    vectors = random.normal(size=(people, 64))[person] + random.normal(0, 0.4, (len(person), 64))
    return Tracks(unit_rows(vectors.astype(np.float32)), camera, person)


def test_quality_is_over_pairs_of_tracks():
    assert quality(np.array([1, 1, 1, 2]), np.array([1, 1, 2, 2])) == (1 / 3, 1 / 2, 2 / 5, 1)


def test_crowds_and_a_few_regulars_are_found_in_batches_of_any_size():
    for tracks, batch in ((crowd(80, 3), 30), (crowd(80, 3), 240), (crowd(3, 2, 8), 1), (crowd(1, 2), 1)):
        assert quality(group(as_visits(tracks), 0.6, batch), as_visits(tracks).people) == (1, 1, 1, 1)


def test_strangers_are_not_paired_off():
    strangers = crowd(150, 1)._replace(cameras=np.arange(150) % 3)
    assert len(set(group(strangers, None, 10))) == 150


def test_people_stay_whole_and_are_joined_only_along_with_a_new_track():
    vectors, cameras, _ = crowd(3, 3)  # track n shows person n % 3
    people = np.array([1, 2, 3, 4, 5, 3, 0, 2, 2])
    found = link_arrivals(vectors, cameras, np.full((9, 2), np.nan), people, 0.6)
    assert found[0] == found[3] == found[6]
    assert found[1] == found[7] == found[8] != found[4]
    assert found[2] == found[5] != found[8]


def test_a_track_follows_those_that_ended_nearby_a_moment_before():
    times = np.array([[0, 10], [11, 20], [12, 20], [16, 20], [11, 20], [9, 20], [12, 20]], float)
    boxes = np.tile([100.0, 100, 30, 80], (7, 2, 1))
    boxes[2, 0, 0], boxes[6] = 400, np.nan
    assert find_successions(np.array([0, 0, 0, 0, 1, 0, 0]), times, boxes) == [(0, 1), (0, 6)]


def test_times_mend_tracks_that_were_cut_in_two_and_join_no_strangers_who_follow_each_other():
    for pieces in (1, 2):
        whole = generated(60, 2, pieces, 128)
        noisy = unit_rows(whole.vectors + np.random.default_rng(1).normal(0, 0.04, whole.vectors.shape))
        tracks, times = as_filmed(whole._replace(vectors=noisy.astype(np.float32)))
        assert quality(group(tracks, 0.5, 40, times=times), tracks.people) == (1, 1, 1, 1)


def both_linkings(tracks):
    at_once = link(tracks.vectors, tracks.cameras, np.full((len(tracks.people), 2), np.nan))
    return at_once, group(tracks, 0.5, len(tracks.people))


@pytest.mark.parametrize(("people", "cameras", "passes"), [(20, 4, 25), (6, 1, 60), (20, 1, 5), (2, 2, 80)])
def test_regulars_are_counted_once_however_often_they_pass(people, cameras, passes):
    tracks = generated(people, cameras, passes, 128)
    for found in both_linkings(tracks):
        assert quality(found, tracks.people) == (1, 1, 1, 1)


@pytest.mark.parametrize(("regulars", "visitors"), [(4, 60), (1, 6)])
def test_regulars_take_in_no_visitor_even_where_one_fills_the_cameras(regulars, visitors):
    everyone = generated(regulars + visitors, 2, 40, 128)
    is_first_pass = np.arange(len(everyone.people)) // (regulars + visitors) % 40 == 0
    tracks = everyone.at(np.flatnonzero(is_first_pass | (everyone.people < regulars)))
    for found in both_linkings(tracks):
        assert quality(found, tracks.people) == (1, 1, 1, 1)


def test_one_regular_alone_is_one_person_in_a_gallery():
    assert len(set(group(generated(1, 2, 50, 128), 0.5, 100))) == 1


def test_people_who_share_a_look_are_not_one_regular():
    tracks = generated(120, 3, 1)
    at_night = unit_rows(tracks.vectors + (tracks.people % 2)[:, None] * np.float32(0.04))
    for found in both_linkings(tracks._replace(vectors=at_night)):
        assert np.bincount(found).max() <= 6


def test_a_crowd_in_uniform_is_told_apart_by_being_seen_together():
    vectors, cameras, people = generated(3, 1, 40, 128)
    times = np.where((people == 0)[:, None], [0.0, 9.0], np.nan)
    found = link_arrivals(vectors, cameras, times, 0 * people, 0.5)
    assert [len(set(found[people == one])) for one in range(3)] == [40, 1, 1]
