from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.image_set import ImageSet, Label, Track
from reidloop_engine.data.ingest import ingest
from reidloop_engine.errors import DataError
from reidloop_engine.evaluation.evaluate import calibrate_images, evaluate, score_images
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import DEFAULT, QUICK
from reidloop_engine.recipes.schema import DexRecipe
from reidloop_engine.search import unit_rows
from reidloop_engine.training.batches import draw
from reidloop_engine.training.schedule import linking_steps
from reidloop_engine.training.start import start_training
from reidloop_engine.training.task import Task
from reidloop_engine.update import learn_site, run_to_the_end

GENERATED = GeneratedSite(1, people=30, shots=2)
SMALL = replace(QUICK, network=replace(QUICK.network, transformer_blocks=2))


@pytest.fixture(scope="module")
def tracks(tmp_path_factory):
    with ingest(GENERATED.write_tracks(tmp_path_factory.mktemp("tracks"), tested=20)) as site:
        yield site


def test_a_first_site_is_learned_with_nobody_labelled(tracks, runtime):
    train = replace(SMALL.train, steps=24, learning_rate=2e-4, images_per_person=2, people_per_batch=12)
    trainer = start_training(Task(replace(SMALL, train=train), "a", tracks.train), None, Pretrained())
    learned = run_to_the_end(trainer).embedder

    truth = {track.key: GENERATED.person_of(track) for track in tracks.train.by_track}
    links = [pair for pair in combinations(trainer.links.people.items(), 2) if pair[0][1] == pair[1][1]]
    assert sum(truth[first] == truth[second] for (first, _), (second, _) in links) >= max(
        15, 0.6 * len(links)
    )
    before = evaluate(Embedder.from_pretrained(SMALL.network, Pretrained()), tracks.evaluation, runtime)
    assert evaluate(learned, tracks.evaluation, runtime).map > before.map + 20


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_a_run_that_resumes_before_or_after_a_linking_gives_the_same_weights_and_links(tracks, optimizer):
    recipe = replace(
        SMALL,
        network=replace(SMALL.network, transformer_blocks=1),
        train=replace(SMALL.train, steps=5, centre_weight=5e-4, people_per_batch=4, optimizer=optimizer),
        memory=replace(SMALL.memory, checkpoints=2),
        dex=DexRecipe("class"),
        link=replace(SMALL.link, rounds=2),
    )
    images = tracks.train.at([index for own in list(tracks.train.by_track.values())[::4] for index in own])
    memory = ImageSet([Label("1"), Label("2")], images.read)
    task, parent = (
        Task(recipe, "b", images, memories={"a": memory}),
        Embedder.from_pretrained(recipe.network, Pretrained()),
    )
    whole = start_training(task, parent, Pretrained())
    saved, rows = {}, set()
    for _ in whole.run():
        saved[whole.step] = whole.save()
        rows |= {(whole.step, whole.model.classifier.out_features)} if whole.at_checkpoint else set()
    assert whole.rounds == [0, 2]
    assert rows == {(3, whole.task.classes), (5, whole.task.classes)}, "checkpoints are of the last people"

    for step in (2, 3):
        resumed = start_training(task, parent, Pretrained())
        resumed.restore(saved[step])
        assert run_to_the_end(resumed).embedder.to_bytes() == whole.result().to_bytes()
        assert resumed.links == whole.links


def test_a_mixed_site_is_remembered_as_given_and_as_linked_people(tmp_path):
    recipe = replace(
        SMALL,
        network=replace(SMALL.network, transformer_blocks=1),
        train=replace(SMALL.train, steps=2),
        style=replace(SMALL.style, steps=1, batch_size=2),
        memory=replace(SMALL.memory, epochs=1, dynamic=True, people_per_group=1),
    )
    with ingest(replace(GENERATED, people=8).write_tracks(tmp_path, labelled=2, tested=2)) as site:
        learned = learn_site("a", site.train, recipe)
    people = {image.person_id for image in learned.memories["a"]}
    assert people == {"person-000", "person-001", *learned.links.people.values()}
    assert any(person.startswith("linked-") for person in people)
    assert f"{len(people) - 2} people are model-labelled" in learned.audits["a"].notes[-1]


def test_a_short_run_on_a_large_site_links_less_often():
    assert [len(linking_steps(DEFAULT, 125, tracks)) for tracks in (2000, 8000, 100_000)] == [4, 2, 1]
    assert linking_steps(DEFAULT, 1, 4) == [0]


def test_a_person_from_tracks_is_drawn_from_two_cameras():
    cameras = "aaaaaaab"
    images = ImageSet(
        [Label("1", camera) for camera in cameras],
        lambda index: cameras[index].encode(),
        tracks=[Track(camera, "1") for camera in cameras],
    )
    assert all(set(draw(Task(DEFAULT, "a", images), step)[0].files) == {b"a", b"b"} for step in range(9))


def held_out(looks, lights, frames=lambda number: (None, None), people=range(40)):
    """Two crops a track, on two cameras in turn."""
    random, numbers = np.random.default_rng(0), np.repeat(np.arange(len(people)), 2)
    tracks = [Track(str(number % 2), f"{number:02d}", "", *frames(number)) for number in numbers.tolist()]
    vectors = looks * random.normal(size=(40, 64))[np.array(people)[numbers]]
    vectors += lights * random.normal(size=(2, 64))[numbers % 2] + random.normal(0, 0.2, vectors.shape)
    images = ImageSet([Label("", track.camera, "gallery") for track in tracks], bytes, tracks=tracks)
    return images, unit_rows(vectors.astype(np.float32))


def test_the_label_free_score_rewards_telling_people_apart_and_not_cameras():
    assert score_images(*held_out(looks=1, lights=0)).map == 100
    assert score_images(*held_out(looks=0, lights=0)).map < 15
    assert score_images(*held_out(looks=1, lights=2)).map < 15


def test_only_tracks_in_one_frame_count_as_strangers_where_there_are_any():
    """Everyone passes the camera again later."""
    twice = [*range(10), *range(10)]
    timed = held_out(1, 0, lambda number: (number, number + 2), twice)
    assert score_images(*timed).map == 100
    assert calibrate_images(*timed, ()).threshold() < 0.5
    untimed = held_out(1, 0, people=twice)
    assert score_images(*untimed).map < 90
    assert calibrate_images(*untimed, ()) is None


def test_one_track_cannot_be_scored():
    with pytest.raises(DataError, match="two held-out tracks"):
        score_images(*held_out(1, 0, people=[0]))
