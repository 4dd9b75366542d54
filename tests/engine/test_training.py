from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision

from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.errors import DivergedError
from reidloop_engine.evaluation.evaluate import evaluate
from reidloop_engine.memory.memory import as_image_set
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import DEFAULT, PAPER, QUICK
from reidloop_engine.recipes.schema import DexRecipe, NetworkRecipe, ReplayRecipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.starter.weights import first_weights
from reidloop_engine.steps import Update, training_needs
from reidloop_engine.style.network import StyleModel
from reidloop_engine.training.augment import augment
from reidloop_engine.training.batches import draw, draw_batches
from reidloop_engine.training.optimizers import POLAR_EXPRESS, orthogonal_step
from reidloop_engine.training.schedule import checkpoint_steps, learning_rate_factor, training_steps
from reidloop_engine.training.task import Task
from reidloop_engine.training.trainer import Trainer, average_weights, kept_share, sample_people
from reidloop_engine.update import learn_site, train
from reidloop_services.models.recipes import override
from tests.support.files import picture

CPU = Runtime(torch.device("cpu"), bfloat16=False)
SMALL_RESNET = replace(QUICK, network=NetworkRecipe("timm/resnet18.a1_in1k", 32, 16))
TINY = replace(QUICK, network=replace(QUICK.network, transformer_blocks=2))


def people(*ids):
    return ImageSet([Label(person) for person in ids], picture)


def tinting(channel):
    model = StyleModel().eval()
    model.head[-1].bias.data[81 + channel] = 100
    return model


def test_a_step_has_the_new_and_the_remembered_images_each_in_the_others_style():
    recipe = replace(PAPER, network=QUICK.network, train=replace(PAPER.train, erase_probability=0))
    memories = {"old": people("1", "2"), "new": people("1", "9")}
    task = Task(recipe, "new", people("1", "2", "3"), tinting(0), memories, previous_style=tinting(2))

    new, new_in_old_style, memory, memory_in_new_style = draw_batches(task, 0, CPU)

    assert sorted(new.labels.tolist()) == [0] * 4 + [1] * 4 + [2] * 4, "the batch shrinks, and images repeat"
    assert set(memory.labels.tolist()) == {3, 4, 0, 5}, "ids carry over within a domain alone"
    assert torch.equal(new.labels, new_in_old_style.labels)
    assert torch.equal(memory.labels, memory_in_new_style.labels)
    assert (new_in_old_style.pixels.amin((0, 2, 3)) == 1).tolist() == [False, False, True]
    assert (memory_in_new_style.pixels.amin((0, 2, 3)) == 1).tolist() == [True, False, False]
    assert (memory.replayed, memory.restyled, memory_in_new_style.restyled) == (True, False, True)


@pytest.mark.parametrize(
    ("learned", "domain", "rehearsed"), [("", "a", None), ("a", "a", "a"), ("ab", "b", "a"), ("ab", "c", "b")]
)
def test_the_latest_other_sites_style_is_rehearsed(learned, domain, rehearsed):
    assert training_needs(PAPER, domain, list(learned)).style == rehearsed


def test_a_recipe_that_restyles_nothing_trains_no_style_model():
    assert Update("a", people("1", "2"), DEFAULT).learn_style() is None
    assert training_needs(DEFAULT, "b", ["a"]).style is None


def test_augmentation_flips_shifts_and_erases():
    ramp = torch.linspace(0, 1, 32).expand(200, 3, 64, 32)
    moved = augment(ramp, 0, np.random.default_rng(0))
    assert 70 < (moved[:, 0, 0, 0] > 0.5).sum() < 130
    assert len(moved[:, 0, 0, 16].unique()) > 5
    erased = (augment(torch.ones_like(ramp), 0.5, np.random.default_rng(0)) < 1).float().mean((1, 2, 3))
    assert 70 < (erased > 0).sum() < 130
    assert erased.max() < 0.35


def test_schedules_follow_the_paper_the_device_and_the_data():
    images = 128 * 100
    assert training_steps(PAPER.train, images, first=True, device="cpu") == 8000
    assert training_steps(PAPER.train, images, first=False, device="cpu") == 6000
    factors = [learning_rate_factor(PAPER.train, step, 8000, images) for step in (499, 999, 2999, 3000)]
    assert factors == pytest.approx([0.5, 1, 1, 0.1])
    factors = [learning_rate_factor(DEFAULT.train, step, 100, images) for step in (1, 3, 30, 65, 99)]
    assert factors == pytest.approx([0.5, 1, 1, 0.5, 1 / 70])
    on_cpu, on_gpu = (
        training_steps(DEFAULT.train, images, first=True, device=name) for name in ("cpu", "cuda")
    )
    assert training_steps(DEFAULT.train, 100, first=True, device="cuda") < on_cpu < on_gpu
    assert (checkpoint_steps(100, 3), checkpoint_steps(1, 3)) == ({20, 60, 100}, {1})


@pytest.mark.parametrize(
    ("optimizer", "base"), [("adamw", SMALL_RESNET), ("sgd", SMALL_RESNET), ("muon", TINY)]
)
def test_a_resumed_run_gives_the_weights_of_an_uninterrupted_one(optimizer, base):
    shape = replace(base.train, optimizer=optimizer, centre_weight=5e-4)
    recipe = replace(base, train=shape, dex=DexRecipe("domain"))
    task = Task(recipe, "b", people("1", "1", "2", "3"), tinting(0), {"a": people("1", "2")}, tinting(1))
    start = Embedder.from_pretrained(recipe.network, Pretrained())
    whole, resumed = (Trainer(task, start, 4, CPU, first=False) for _ in range(2))
    for _ in whole.run():
        if whole.step == 2:
            resumed.restore(whole.save())

    assert len(list(resumed.run())) == 2
    assert resumed.result().to_bytes() == whole.result().to_bytes() != start.to_bytes()


def test_a_loss_that_is_not_finite_stops_training_before_anything_is_saved():
    start = Embedder.from_pretrained(SMALL_RESNET.network, Pretrained())
    start.neck.weight.data[0] = torch.nan
    trainer = Trainer(Task(SMALL_RESNET, "a", people("1", "2")), start, 2, CPU, first=True)
    with pytest.raises(DivergedError):
        next(trainer.run())
    with pytest.raises(DivergedError):
        trainer.save()


def test_averaging_moves_the_weights_part_of_the_way_back():
    new, previous = Embedder(SMALL_RESNET.network), Embedder(SMALL_RESNET.network)
    previous.neck.running_mean.fill_(10)
    assert average_weights(new, previous, 0.3).neck.running_mean[0] == pytest.approx(3)


@pytest.mark.parametrize(
    ("recipe", "kept"),
    [(QUICK, 0.25), (replace(QUICK, replay=replace(QUICK.replay, enough_images=60)), 0.5), (TINY, 0)],
    ids=["starter", "few-images", "bare"],
)
def test_a_first_update_keeps_a_share_of_the_starter_and_none_of_a_bare_backbone(recipe, kept):
    task, start = Task(recipe, "a", people(*"0123456789" * 2)), first_weights(recipe.network, Pretrained())
    trainer = Trainer(task, start, 1, CPU, first=True)
    list(trainer.run())
    result = trainer.result()

    began, trained, averaged = (
        one.backbone.vit.norm.bias.data for one in (start, trainer.model.embedder, result)
    )
    assert (trained - averaged).norm() / (trained - began).norm() == pytest.approx(kept, abs=0.01)
    if kept:
        pooled, _ = sample_people(result, task.new_people, 2, CPU)
        assert result.neck(pooled).mean(0).abs().max() < 0.01, "its neck is set for the site"


@pytest.mark.parametrize(
    ("count", "each", "kept"), [(2, 2, 0.99), (30, 8, 0.68), (30, 100, 0.68), (316, 2, 0.44), (200, 8, 0.25)]
)
def test_the_less_an_update_sees_the_more_it_keeps_of_the_previous_weights(count, each, kept):
    seen = Task(DEFAULT, "a", people(*[*map(str, range(count))] * each)).new_people
    assert kept_share(DEFAULT.replay, seen) == pytest.approx(kept, abs=0.005)
    assert kept_share(replace(DEFAULT.replay, previous_weights_share=0), seen) == 0


def test_a_handful_of_people_do_not_set_the_neck():
    recipe = replace(QUICK, replay=DEFAULT.replay)
    start = first_weights(recipe.network, Pretrained())
    trainer = Trainer(Task(recipe, "a", people(*"1122")), start, 1, CPU, first=True)
    list(trainer.run())
    assert (trainer.result().neck.running_var > 0.9 * start.neck.running_var).all()


@pytest.mark.parametrize("shape", [(32, 96), (96, 32)])
def test_an_orthogonal_step_moves_faint_directions_about_as_far_as_strong_ones(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=torch.Generator().manual_seed(0)), False)
    step = orthogonal_step(left * torch.logspace(0, -2, 32) @ right, POLAR_EXPRESS)
    moved = (left.T @ step @ right.T).diagonal()
    assert 0 < moved.max() < 4 * moved.min()
    assert 0.1 < step.square().mean().sqrt() < 0.4


def test_muon_leaves_all_but_the_backbones_matrices_to_adamw():
    task, start = Task(TINY, "a", people(*"1122")), first_weights(TINY.network, Pretrained())
    moved = []
    for optimizer in ("adamw", "muon"):
        recipe = replace(TINY, train=replace(TINY.train, optimizer=optimizer))
        list((trainer := Trainer(replace(task, recipe=recipe), start, 1, CPU, first=True)).run())
        moved.append(trainer.model.state_dict())
    differing = {name.split(".")[-2] for name in moved[0] if not torch.equal(*(one[name] for one in moved))}
    assert differing == {"qkv", "proj", "fc1", "fc2", "projection"}


def test_a_persons_images_in_a_batch_come_from_different_cameras():
    labels = [Label(person, camera) for person in "12" for camera in "aaaaaaab"]
    task = Task(DEFAULT, "a", ImageSet(labels, lambda index: labels[index].camera.encode()))
    for step in range(5):
        assert sorted(draw(task, step)[0].files[:2]) == [b"a", b"b"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "least_gain"),
    [
        # A memory of people keeps the site with no help from the previous weights, which also slow learning.
        (["network.pooling=token", "memory.people_per_group=1", "replay.previous_weights_share=0"], 25),
        ([], 15),
    ],
    ids=["of-people", "by-default"],
)
def test_replay_keeps_a_site_that_fine_tuning_loses(generate, runtime, changes, least_gain):
    """At the first site only shirts tell people apart, and at the second they mislead."""
    first, second = (
        generate(1, people=60, uniform_trousers=True),
        generate(2, people=60, borrowed_shirts=True),
    )
    recipe = replace(
        QUICK,
        network=replace(QUICK.network, transformer_blocks=4),
        # On so few people, the processor's choice of precision moves the scores by several points.
        train=replace(QUICK.train, steps=50, learning_rate=2e-4, precision="float32"),
    )
    recipe = override(recipe, changes)
    before = learn_site("first", first.train, recipe)

    def update(replay):
        memories = {"first": as_image_set(before.memories["first"])}
        task = Task(replace(recipe, replay=replay), "second", second.train, memories=memories)
        return train(task, before.embedder)

    replayed = update(recipe.replay)
    tuned = update(ReplayRecipe(weight=0, style_weight=0))

    def score(learned, site):
        return evaluate(learned.embedder, site.evaluation, runtime).map

    assert score(tuned, first) < score(before, first) - 15
    assert score(replayed, first) > score(before, first) - 7
    assert score(replayed, second) > score(before, second) + least_gain


@pytest.mark.slow
def test_the_papers_recipe_runs_through_two_sites(tmp_path):
    """Shortened and shrunk. Random weights in torchvision's shapes stand in for the supplied ones."""
    recipe = PAPER
    (tmp_path / "torchvision").mkdir()
    for name in (name for name in recipe.pretrained_names if name.startswith("torchvision/")):
        with torch.device("meta" if "vgg" in name else "cpu"):
            tensors = torchvision.models.get_model(name.split("/")[1]).state_dict()
        tensors = {
            key: torch.randn(value.shape) / 30 if value.is_meta else value
            for key, value in tensors.items()
            if not key.startswith("classifier")
        }
        safetensors.torch.save_file(tensors, tmp_path / f"{name}.safetensors")
    short = replace(
        recipe,
        network=replace(recipe.network, height=32, width=16),
        train=replace(recipe.train, steps=1),
        style=replace(recipe.style, steps=1, batch_size=2),
        memory=replace(recipe.memory, epochs=1),
    )
    first = learn_site("a", people("1", "1", "2"), short, pretrained=Pretrained(tmp_path))
    second = learn_site("b", people("1", "2", "2"), short, first, Pretrained(tmp_path))
    assert [len(memory) for memory in second.memories.values()] == [3, 3]
    assert second.embedder.to_bytes() != first.embedder.to_bytes()
