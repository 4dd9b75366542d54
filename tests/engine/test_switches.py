"""The parts of a recipe that change the network or its training."""

from dataclasses import replace

import pytest
import torch

from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.errors import DeviceMemoryError
from reidloop_engine.memory.building import build_memory
from reidloop_engine.networks.embedder import Embedder, Features, Identifier
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import QUICK
from reidloop_engine.recipes.schema import DexRecipe, NetworkRecipe, TrainRecipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.style.network import StyleModel
from reidloop_engine.training.batches import draw, load, make_batches, prefetch
from reidloop_engine.training.objective import Regularisers, pass_loss
from reidloop_engine.training.optimizers import peak_rates
from reidloop_engine.training.task import Task, multi_source_task
from reidloop_engine.training.trainer import Trainer
from reidloop_engine.update import train
from tests.support.files import picture

CPU = Runtime(torch.device("cpu"), bfloat16=False)
RESNET = NetworkRecipe("timm/resnet18.a1_in1k", 96, 16)
TRANSFORMER = replace(QUICK.network, transformer_blocks=3)
PLAIN = replace(QUICK, network=TRANSFORMER, train=TrainRecipe(steps=2), dex=DexRecipe())


def people(*ids):
    return ImageSet([Label(person) for person in ids], picture)


@pytest.mark.parametrize(
    ("head", "dimension", "strengths"),
    [("pcb", 6 * 256, [1.25] * 6), ("mgn", 8 * 256, [7.5] * 3), ("global", 512, [7.5])],
)
def test_each_head_trains_with_dexlite_and_is_stored_whole(head, dimension, strengths):
    network = replace(RESNET, head=head, instance_norm=True)
    memory = replace(QUICK.memory, epochs=1, people=2, max_similarity=None, people_per_group=1)
    recipe = replace(PLAIN, network=network, dex=DexRecipe("domain", sampled_classes=2), memory=memory)
    recipe = replace(recipe, train=replace(recipe.train, people_per_batch=2, images_per_person=2))
    images, start = people(*"123456"), Embedder.from_pretrained(network, Pretrained())
    trainer = Trainer(Task(recipe, "a", images), start, 2, CPU, first=True)
    list(trainer.run())

    trained, regularisers = trainer.result(), trainer.regularisers
    shares = [regularisers.branches[int(number)].dex_share for number in regularisers.dex]
    assert [regularisers.strength * share for share in shares] == pytest.approx(strengths)
    assert all(dex.running.covariance.any() for dex in regularisers.dex.values())
    before = dict(start.named_parameters())
    assert [name for name, now in trained.named_parameters() if torch.equal(now, before[name])] == [
        "neck.bias"
    ]
    pixels = torch.rand(2, 3, 96, 16)
    embedding = Embedder.from_bytes(trained.to_bytes())(pixels).embedding
    assert embedding.shape == (2, dimension) == (2, trained.network.dimension)
    torch.testing.assert_close(embedding, trained(pixels).embedding, atol=1e-3, rtol=1e-3)
    assert len(build_memory(images, [trainer.model], recipe, CPU).images) == 2


def test_mgns_arms_all_start_pretrained_and_only_the_global_one_strides():
    backbone = Embedder.from_pretrained(replace(RESNET, head="mgn"), Pretrained()).backbone
    first = [backbone.stages.layer4[0].conv1, *(arm[1][0].conv1 for arm in backbone.arms)]
    assert [layer.stride for layer in first] == [(2, 2), (1, 1), (1, 1)]
    assert all(torch.equal(layer.weight, first[0].weight) for layer in first)


def test_instance_normalisation_makes_a_stage_blind_to_contrast():
    backbone = Embedder(replace(RESNET, instance_norm=True)).backbone
    maps = torch.randn(2, 128, 8, 4)
    shifted, plain = (backbone.normalized_after("layer2", one) for one in (3 * maps + 1, maps))
    torch.testing.assert_close(shifted, plain, atol=1e-3, rtol=0)
    assert list(backbone.instance_norms) == ["layer1", "layer2", "layer3"]


def test_centres_follow_their_people_and_the_loss_is_the_squared_distance():
    recipe = replace(PLAIN, train=TrainRecipe(centre_weight=0.5))
    regularisers = Regularisers(Task(recipe, "a", people("1", "2")), Embedder(TRANSFORMER))
    pooled, labels = torch.ones(3, 384), torch.tensor([1, 1, 1])
    regularisers.observe(Features(pooled, pooled), labels)
    assert regularisers.centres[:, 0].tolist() == [0, 0.5 * 3 / 4]
    assert regularisers.centre_loss(pooled, labels).tolist() == [0.5 * 384 * (5 / 8) ** 2] * 3


def test_rates_decay_toward_the_input_and_frozen_blocks_have_none():
    model = Identifier(Embedder(TRANSFORMER), 2)
    vit, shape = (
        model.embedder.backbone.vit,
        TrainRecipe(learning_rate=8, head_learning_rate=9, layer_decay=0.5),
    )
    weights = [vit.pos_embed, *(block.mlp.fc1.weight for block in vit.blocks), vit.norm.weight]
    for frozen, expected in [(0, [1, 2, 4, 8, 8]), (1, [None, None, 4, 8, 8]), (9, [None] * 3 + [8, 8])]:
        rates = peak_rates(model, replace(shape, frozen_blocks=frozen))
        assert [rates.get(weight) for weight in [*weights, model.classifier.weight]] == [*expected, 9]


def test_multi_source_training_keeps_each_sites_people_and_covariance_apart():
    task = multi_source_task(
        replace(PLAIN, dex=DexRecipe("domain")), [people("1", "2"), people("1", "1", "3")]
    )
    assert task.class_domains == [0, 0, 1, 1]
    assert [task.images.read(index) for index in task.new_people[2].indices] == [picture(0), picture(1)]
    assert train(task).embedder.to_bytes() != train(replace(task, recipe=PLAIN)).embedder.to_bytes()


def test_all_earlier_sites_share_one_covariance():
    task = Task(PLAIN, "c", people("1", "2"), memories={"a": people("1"), "b": people("1"), "c": people("2")})
    assert task.class_domains == [0, 0, 1, 1]


def test_prefetching_gives_each_steps_own_images_in_order():
    task = Task(PLAIN, "a", people(*"12345678"))
    for step, (found,) in zip(range(3, 20), prefetch(task, range(3, 20)), strict=True):
        assert torch.equal(found.images, load(draw(task, step), TRANSFORMER)[0].images)


@pytest.mark.parametrize("covariance", ["domain", "class"])
def test_a_steps_loss_reads_no_value_from_the_device(covariance):
    """Tensors on the meta device have no values, so any read raises."""
    meta = Runtime(torch.device("meta"), bfloat16=False)
    shape = replace(QUICK.train, centre_weight=0.1, people_per_batch=2, images_per_person=2)
    replay = replace(QUICK.replay, affinity_distillation=1, style_weight=1, people_per_batch=2)
    recipe = replace(PLAIN, train=shape, replay=replay, dex=DexRecipe(covariance, sampled_classes=2))
    style = meta.place(StyleModel()).eval()
    task = Task(recipe, "b", people(*map(str, range(40))), style, {"a": people("1", "2")}, style)
    model = meta.place(Identifier(Embedder(TRANSFORMER), task.classes))
    batches = make_batches(task, load(draw(task, 0), TRANSFORMER), 0, meta)
    regularisers = Regularisers(task, model.embedder).to("meta")

    pass_loss(
        model, model.embedder, batches, recipe, CPU, regularisers, torch.zeros(5, device="meta")
    ).backward()

    assert model.classifier.weight.grad.is_meta


def test_running_out_of_device_memory_names_the_setting():
    def exhausted(*_):
        raise torch.OutOfMemoryError

    start = Embedder(TRANSFORMER)
    start.register_forward_pre_hook(exhausted)
    with pytest.raises(DeviceMemoryError, match=r"train\.people_per_batch"):
        next(Trainer(Task(PLAIN, "a", people("1", "2")), start, 2, CPU, first=True).run())
