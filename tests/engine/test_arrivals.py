"""Linking tracks as they arrive, and the benchmark's measure of it."""

import numpy as np

from benchmarks.people import Tracks, as_visits, group, quality
from reidloop_engine.index import unit_rows
from reidloop_engine.linking.arrivals import link_arrivals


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
