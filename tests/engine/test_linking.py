from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reidloop_engine.data.image_set import ImageSet, Label, Track
from reidloop_engine.linking import similarity
from reidloop_engine.linking.clustering import link
from reidloop_engine.linking.constraints import Certainties
from reidloop_engine.linking.site import Links, Origin, link_site, origins, passages_of, propose_held_out
from reidloop_engine.search import unit_rows


def crowd(people=60, cameras=3, passes=1):
    """Each camera adds more to a vector than the person does. Track n shows person n % people."""
    random = np.random.default_rng(0)
    camera, _, person = np.indices((cameras, passes, people)).reshape(3, -1)
    looks, lights = random.normal(size=(people, 64)), 3 * random.normal(size=(cameras, 64))
    vectors = looks[person] + lights[camera] + random.normal(0, 0.3, (len(person), 64))
    return unit_rows(vectors.astype(np.float32)), camera, np.full((len(person), 2), np.nan)


def groups(numbers):
    return sorted(np.flatnonzero(numbers == number).tolist() for number in set(numbers))


def test_people_are_found_across_cameras_that_differ_more_than_they_do():
    assert groups(link(*crowd())) == [[person, person + 60, person + 120] for person in range(60)]


def test_someone_who_passes_each_camera_many_times_is_still_one_person():
    assert groups(link(*crowd(10, 2, passes=8))) == [list(range(person, 160, 10)) for person in range(10)]


def test_strangers_on_one_camera_are_not_taken_for_a_few_who_pass_often():
    assert len(groups(link(*crowd(300, cameras=1)))) > 290


def test_tracks_in_one_frame_are_two_people_even_through_a_third():
    vectors, cameras, times = crowd(passes=2)
    times[[0, 60, 1, 61]] = [(0, 5), (5, 9), (0, 4), (5, 9)]
    found = link(vectors, cameras, times)
    assert found[0] != found[60]
    assert found[1] == found[61], "one after the other, they may be one"


def test_answers_do_not_join_tracks_in_one_frame_through_a_third():
    vectors, cameras, times = crowd()
    times[[0, 1]] = (0, 5), (5, 9)
    found = link(vectors, cameras, times, Certainties(same=[(0, 60), (60, 1)]))
    assert found[0] == found[60] != found[1]


def test_given_ids_and_answers_outrank_looks():
    certain = Certainties({0: "ann", 60: "bo", 1: "cy", 2: "cy"}, same=[(3, 4)], different=[(5, 65)])
    found = link(*crowd(), certain)
    assert (found[1], found[3]) == (found[2], found[4])
    assert found[0] != found[60]
    assert found[5] != found[65]
    assert found[120] in (found[0], found[60]), "an unnamed track joins a labelled person"


PAIRS = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)).filter(lambda pair: pair[0] != pair[1]))


@given(PAIRS, PAIRS, st.dictionaries(st.integers(0, 11), st.sampled_from("abc")))
def test_contradictory_answers_never_join_those_who_were_told_apart(same, different, ids):
    found = link(*crowd(4), Certainties(ids, same, different))
    assert all(found[one] != found[other] for one, other in different)
    assert all(found[a] != found[b] for a, b in combinations(ids, 2) if ids[a] != ids[b])


@pytest.mark.parametrize("count", [0, 1, 2, 40])
def test_any_number_of_equal_tracks_can_be_linked(count):
    vectors = unit_rows(np.ones((count, 8), np.float32))
    assert len(link(vectors, np.zeros(count, np.int64), np.full((count, 2), np.nan))) == count


def test_neighbours_are_the_same_a_chunk_at_a_time(monkeypatch):
    vectors = crowd()[0]
    monkeypatch.setattr(similarity, "CHUNK_CELLS", 7 * len(vectors))
    assert (similarity.nearest(vectors, 5)[1] == np.argsort(-vectors @ vectors.T)[:, 1:6]).all()


def test_what_varies_within_a_track_counts_for_less():
    posed = unit_rows(np.float32([[1, 0, 2], [1, 0, -2], [0, 1, 2]]))
    discounted = similarity.discount_variation(posed, np.float32([[0, 0, 1], [0, 0, -1]]))
    assert posed[0] @ posed[1] < 0 < discounted[0] @ discounted[1]


def linked_site(people=60, ids=(), answers=None, without=(), seed=0):
    vectors, cameras, _ = crowd(people)
    tracks = [Track(str(camera), f"{number:03d}") for number, camera in enumerate(cameras)]
    labels = [Label(dict(ids).get(number, ""), track.camera) for number, track in enumerate(tracks)]
    kept = [number for number in range(len(tracks)) if number not in without]
    images = ImageSet(labels, lambda index: b"%d" % index, (), tracks).at(kept)
    return images, link_site(images, passages_of(images), vectors[kept], answers or {}, seed)


def test_a_labelled_person_trains_on_linked_tracks_but_is_remembered_without_them():
    images, links = linked_site(ids={0: "ann"})
    assert links.apply(images).by_person["ann"] == [0, 60, 120]
    assert links.for_the_memory(images).by_person["ann"] == [0]
    assert origins(images, links)["ann"] == Origin(["0/000"], model_labelled=False)
    assert origins(images, links)[links.people["0/001"]] == Origin(["0/001", "1/061", "2/121"], True)
    assert Links.from_bytes(links.to_bytes()) == links


def test_whom_one_camera_alone_sees_sits_out_unless_that_is_everyone():
    assert "0/007" not in linked_site(answers={("0/007", "1/067"): False}, without=[127])[1].people
    assert len(linked_site(without=range(60, 180))[1].people) == 60


def test_labelled_people_do_not_make_the_tracks_of_one_camera_sit_out():
    named = {number: str(number) for number in range(20)}
    assert len(linked_site(ids=named, without=range(60, 180))[1].people) == 40


def test_a_confirmed_pair_is_one_person_however_unlike():
    people = linked_site(answers={("0/000", "1/061"): True})[1].people
    assert people["0/000"] == people["1/061"]


def is_one_person(proposal, people=60):
    return int(proposal.first[2:]) % people == int(proposal.second[2:]) % people


def test_the_sample_is_a_few_open_links_in_random_order():
    answers = {("0/000", "1/060"): True, ("0/000", "gone/1"): False}
    proposals = linked_site(ids={1: "ann", 61: "ann"}, answers=answers)[1].proposals
    pairs, sample = [one[:2] for one in proposals], [one for one in proposals if one.reason == "sample"]
    assert len(set(pairs)) == len(pairs)
    assert not {("0/000", "1/060"), ("0/001", "1/061")} & set(pairs)
    assert all(is_one_person(one) == (one.reason != "near_miss") for one in proposals)
    assert (len(sample), len({(one.first[0], one.second[0]) for one in sample})) == (30, 3)
    assert Counter(one.reason for one in proposals[:9]) == {"doubtful": 5, "near_miss": 3, "sample": 1}


def test_the_first_questions_find_far_more_of_the_models_errors_than_random_links_would():
    vectors, cameras, _ = crowd(100)
    vectors = unit_rows(vectors + np.random.default_rng(0).normal(0, 0.04, vectors.shape).astype(np.float32))
    tracks = [Track(str(camera), f"{number:03d}") for number, camera in enumerate(cameras)]
    images = ImageSet([Label("", track.camera) for track in tracks], lambda _: b"", (), tracks)
    links = link_site(images, passages_of(images), vectors, {}, 0)
    wrong = [
        int(first[2:]) % 100 != int(second[2:]) % 100
        for first, second in combinations(links.people, 2)
        if links.people[first] == links.people[second]
    ]
    errors = [is_one_person(one, 100) == (one.reason == "near_miss") for one in links.proposals[:30]]
    assert np.mean(errors) > 2 * np.mean(wrong) > 0


def test_held_out_tracks_are_paired_likeliest_first_and_each_once():
    vectors, cameras, _ = crowd(10)
    tracks = [Track(str(camera), f"{number:03d}") for number, camera in enumerate(cameras)]
    images = ImageSet([Label("", track.camera) for track in tracks], bytes, (), tracks)
    pairs = propose_held_out(passages_of(images), vectors, {("0/000", "1/010"): True})
    asked = [key for one in pairs for key in one[:2]]
    assert all(is_one_person(one, 10) for one in pairs[:9])
    assert (len(set(asked)), {"0/000", "1/010"} & set(asked)) == (len(asked), set())


def test_links_of_the_first_format_are_a_sample():
    stored = b'{"format": 1, "people": {}, "proposals": [["a/1", "b/1", 0.5]]}'
    assert Links.from_bytes(stored).proposals[0].reason == "sample"
