"""The memory of nobody, and the attacks that tell it from a mix of people."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from reidloop_engine import pixels
from reidloop_engine.audit.attacks import regression_attack, weights_presence
from reidloop_engine.audit.auditor import Examiner, audit_memory, sources_of
from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.data.images import decode, encode_png
from reidloop_engine.drawing.people import drawn_strangers
from reidloop_engine.memory.building import build_memory
from reidloop_engine.memory.memory import MemoryImage, as_image_set
from reidloop_engine.memory.nobody import choose_groups
from reidloop_engine.memory.similarity import likeness_to_nearest
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_engine.steps import Update
from reidloop_engine.training.objective import Batch, teaching_loss
from reidloop_engine.training.task import Task
from reidloop_engine.training.trainer import Trainer
from reidloop_engine.update import train
from reidloop_services.models.recipes import override
from tests.engine.test_audit import MIXED, NETWORK, site_of, textured

NOBODY = replace(MIXED, memory=replace(MIXED.memory, people=40, people_per_group=20))


def grainy(person, shot):
    grain = np.random.default_rng([person, 2, shot]).integers(0, 256, (56, 28, 3), np.uint8)
    return encode_png(Image.blend(decode(textured(person, shot)), Image.fromarray(grain), 0.15))


@pytest.fixture(scope="module")
def embedder():
    return Embedder.from_pretrained(NETWORK, Pretrained())


@pytest.fixture(scope="module")
def crowd(runtime):
    site = site_of(66, 10, grainy)
    return site, build_memory(site, [], NOBODY, runtime)


def test_people_of_several_cameras_are_among_those_who_stay_out_for_the_audit():
    labels = [Label(str(person), str(camera)) for person in range(90) for camera in range(1 + person % 2)]
    inside = {one for group in choose_groups(ImageSet(labels, bytes), 250, NOBODY) for one in group}
    outside = [person for person in range(90) if str(person) not in inside]
    assert len(outside) == 30
    assert 10 <= sum(person % 2 for person in outside) <= 20


def test_regression_unmixes_averages_of_twenty_people_far_better_than_figures(crowd, embedder, runtime):
    site, built = crowd
    audit = audit_memory(site, built, embedder, NOBODY, Pretrained(), runtime)
    assert (audit.images, audit.people_per_image, audit.flagged) == (80, 20, False)
    assert {image.person_id for image in built.images} == {""}
    assert audit.linkage.model <= 5
    assert (audit.presence.members, audit.presence.others) == (40, 26)
    assert audit.membership.by_regression.auc.high < 0.75

    def average(group, turn):
        rows = [own[turn % len(own)] for own in group.sources.values()]
        mix = (pixels.load(site, rows, NETWORK, masked=True) / 255).mean(0)
        return MemoryImage("", pixels.to_png(pixels.quantize(mix)))

    mixes = [average(group, turn) for group in built.groups for turn in range(len(group.images))]
    examiner = Examiner(site, as_image_set(mixes), NOBODY, runtime)
    assert regression_attack(*examiner.regressed(sources_of(built, examiner.memory)), 0).auc.low > 0.95


def test_an_image_depends_on_its_groups_usable_photographs_and_on_no_others(crowd, runtime):
    site, built = crowd
    first, second = built.groups
    own = {index for indices in first.sources.values() for index in indices}
    swapped = replace(site, read=lambda index: site.read(index) if index in own else textured(99, index))
    again = build_memory(swapped, [], NOBODY, runtime).groups
    assert again[0].images == first.images
    assert not set(again[1].images) & set(second.images)


def test_new_footage_shares_the_budget_with_earlier_figures_and_drops_images_of_people(crowd, runtime):
    earlier = [*crowd[1].images, MemoryImage("p0", textured(0, 0))]
    built = build_memory(site_of(30, 2), [], NOBODY, runtime, earlier, 0.8)
    carried = [image for image in built.images if image in earlier]
    assert (len(built.images), len(carried), {image.person_id for image in carried}) == (80, 40, {""})
    assert all(set(carried) & set(group.images) for group in crowd[1].groups)


def test_a_copy_is_found_among_many_photographs(crowd):
    photographs = pixels.load(crowd[0], range(200), NETWORK)
    stranger = pixels.load(crowd[0], [600], NETWORK)
    copy, other = likeness_to_nearest(torch.cat([photographs[77:78].flip(-1), stranger]), photographs)
    assert other < 0.8 < copy


@pytest.mark.parametrize("one_pass", [True, False])
def test_figures_are_replayed_by_distillation_alone_beside_remembered_people(
    crowd, embedder, runtime, one_pass
):
    recipe = replace(NOBODY, replay=replace(NOBODY.replay, one_pass=one_pass))
    site, figures = site_of(8, 4), as_image_set(crowd[1].images)

    def terms(memories, first=False):
        trainer = Trainer(Task(recipe, "new", site, memories=memories), embedder, 3, runtime, first=first)
        assert len(list(trainer.run())) == 3
        return trainer.terms["replay"] > 0, trainer.terms["distillation"] > 0

    assert terms({"a": figures}) == (False, True)
    assert terms({"a": figures, "b": site_of(2, 2)}) == (True, True)
    assert terms({"a": figures}, first=True) == (False, False)


def test_a_memory_is_drawn_people_in_the_colours_of_its_site(runtime):
    recipe = override(NOBODY, ["memory.max_similarity=null"])  # Any image is like a photograph of one colour.

    def memory_of(colour):
        plain = encode_png(Image.new("RGB", (28, 56), colour))
        built = build_memory(site_of(6, 2, lambda *_: plain), [], recipe, runtime)
        return pixels.load(as_image_set(built.images), range(len(built.images)), NETWORK) / 255

    red, blue = memory_of((180, 70, 70)), memory_of((70, 70, 180))
    assert (red.mean((2, 3)).argmax(1).tolist(), blue.mean((2, 3)).argmax(1).tolist()) == ([0] * 12, [2] * 12)
    edges = (red[..., 1:] - red[..., :-1]).abs().amax((1, 2, 3))
    assert edges.min() > 0.15, "the photographs have no edge, so these are the drawn people's"


def distilled(update, parent, **options):
    trainer = update.trainer(parent, None, **options)
    list(trainer.run())
    return trainer.terms["distillation"]


def test_drawn_people_are_replayed_for_a_model_that_has_no_memory(embedder):
    update = Update("new", site_of(4, 2), override(NOBODY, ["train.steps=2"]))
    assert distilled(update, embedder) > 0
    assert distilled(replace(update, recipe=override(update.recipe, ["replay.weight=0"])), embedder) == 0


def test_a_brought_models_lineage_goes_on_replaying_them_beside_its_memories(crowd, embedder):
    update = Update("new", site_of(4, 2), NOBODY, {"a": SimpleNamespace(memory=crowd[1].images)})
    own, brought = (update.trainer(embedder, None, brought=one).task.figures for one in (False, True))
    assert len(brought) > 2 * len(own) == 2 * len(crowd[1].images)


def test_the_parent_of_a_new_lineage_teaches_it_on_the_memories(crowd):
    parent = Embedder.from_pretrained(NetworkRecipe("timm/resnet18.a1_in1k", 32, 16), Pretrained())
    past = {"a": SimpleNamespace(memory=crowd[1].images)}
    update = Update("new", site_of(4, 2), override(NOBODY, ["train.steps=1"]), past)
    assert distilled(update, parent, fresh=True) > 0 == distilled(update, None, fresh=True)


def test_another_network_is_taught_which_images_are_alike_and_the_same_one_the_vectors(embedder, runtime):
    images = pixels.load(drawn_strangers([1], 8), range(8), NETWORK) / 255
    batch, vectors = Batch(images, torch.zeros(0), replayed=True), embedder(images).embedding

    def loss(network, embedding):
        return teaching_loss(embedder, network, batch, embedding, runtime).item()

    other, larger = replace(NETWORK, transformer_blocks=2), replace(NETWORK, height=112, width=56)
    assert loss(other, -vectors.repeat(1, 2)) < 0.01 < 0.3 < loss(other, vectors.roll(1, 0))
    assert loss(larger, vectors) < 0.01 < 1.9 < loss(larger, -vectors)


def test_weights_that_learned_people_by_heart_show_it_and_untrained_ones_do_not(embedder, runtime):
    def strangers(first):
        """Nothing but training can tie a person's two photographs together."""
        labels = [Label(f"p{first + row // 2}", str(row % 2)) for row in range(48)]
        return ImageSet(labels, lambda row: textured(2 * first + row, 0))

    trained, held_out = strangers(0), strangers(100)
    rote = replace(
        NOBODY.train,
        people_per_batch=24,
        images_per_person=2,
        steps=40,
        learning_rate=2e-3,
        erase_probability=0,
    )
    model = train(Task(replace(NOBODY, train=rote), "a", trained)).embedder
    before, after = (weights_presence(trained, held_out, one, runtime, 0) for one in (embedder, model))
    assert before.auc.low < 0.5 < before.auc.high
    assert after.auc.low > 0.6
    assert weights_presence(trained, trained, model, runtime, 0).auc is None, "nobody is held out"
