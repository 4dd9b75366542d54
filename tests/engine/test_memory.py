import copy
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from reidloop_engine import pixels
from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.data.images import decode, encode_png
from reidloop_engine.data.masking import mask_face
from reidloop_engine.memory.condense import Condenser
from reidloop_engine.memory.gradient_matching import (
    Group,
    gradient_distance,
    matched_layers,
    respond,
    soft_gates,
)
from reidloop_engine.memory.memory import MemoryImage, choose_people, merge
from reidloop_engine.memory.start import kcenter_start, kmeans_start, make_starts
from reidloop_engine.networks.embedder import Embedder, Identifier
from reidloop_engine.networks.inference import embed
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import QUICK
from reidloop_engine.recipes.schema import MemoryRecipe, NetworkRecipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.search import track_vector
from reidloop_engine.starter.weights import first_weights
from reidloop_engine.training.task import Task
from reidloop_engine.training.trainer import Trainer

AS_IN_PR2R = MemoryRecipe(
    epochs=2, matched_blocks=1, people_per_batch=6, optimizer="adam", learning_rate=0.005
)


@pytest.fixture(scope="module")
def checkpoints(site, runtime):
    start = first_weights(QUICK.network, Pretrained())
    trainer = Trainer(Task(replace(QUICK, memory=AS_IN_PR2R), "a", site.train), start, 5, runtime, first=True)
    return [copy.deepcopy(trainer.model).eval() for _ in trainer.run() if trainer.at_checkpoint]


def test_kmeans_starts_from_the_image_nearest_each_centre():
    features = np.array([[0], [1], [2], [10], [14], [11.5]], np.float32)
    assert kmeans_start(features, 2, seed=0) == [1, 5]
    assert kmeans_start(features[:1], 2, seed=0) == [0]


def test_kcenter_starts_from_the_middle_and_then_from_the_farthest():
    assert kcenter_start(np.array([[0], [4], [5], [6], [12]], np.float32), 3) == [0, 2, 4]


def test_a_mixed_start_averages_the_half_nearest_each_centre():
    photographs, features = torch.arange(10.0).view(10, 1, 1, 1), np.repeat(np.eye(2, dtype=np.float32), 5, 0)
    starts = make_starts(photographs, features, MemoryRecipe(start="mixed"), seed=0)
    assert sorted((start.pixels.item(), start.sources) for start in starts) == [
        (2, [0, 1, 2, 3, 4]),
        (7, [5, 6, 7, 8, 9]),
    ]


@pytest.mark.parametrize("network", [QUICK.network, NetworkRecipe("timm/resnet18.a1_in1k", 64, 32)], ids=str)
def test_one_pass_gives_the_gradients_of_a_pass_for_each_person(network):
    model = Identifier(first_weights(network, Pretrained()), 5).eval()
    images, labels = torch.rand(5, 3, network.height, network.width), torch.tensor([4, 4, 1, 1, 1])
    layers = matched_layers(model, None)

    response = respond(model, layers, Group(images, labels, [2, 3]), Runtime(torch.device("cpu"), False), 0.5)

    matrices = [weight for name, weight in model.named_parameters() if "weight" in name and weight.dim() > 1]
    assert len(layers) == len(matrices)
    for person, own in enumerate((slice(0, 2), slice(2, 5))):
        loss = functional.cross_entropy(
            0.5 * model.classifier(model.embedder(images[own]).embedding), labels[own]
        )
        for expected, found in zip(torch.autograd.grad(loss, matrices), response.gradients, strict=True):
            assert (found[person] - expected.flatten(1)).norm() < 1e-2 * expected.norm()


def test_the_distance_sums_the_cosine_distances_of_rows():
    ours = torch.tensor([[[1.0, 0.0], [1.0, 0.0], [1.0, 0.0]]])
    theirs = torch.tensor([[[5.0, 0.0], [0.0, 2.0], [-1.0, 0.0]]])
    assert gradient_distance([ours, ours], [theirs, ours]).tolist() == [0 + 1 + 2]


def test_the_matching_loss_falls_and_the_stored_images_differ_from_their_starts(site, checkpoints, runtime):
    people = list(site.train.by_person)[:6]
    (batch,) = Condenser(site.train, checkpoints, replace(QUICK, memory=AS_IN_PR2R), runtime).run(people)

    assert len(checkpoints) == 3
    assert batch.distance_after < 0.8 * batch.distance_before
    assert [image.person_id for image in batch.images] == [person for person in people for _ in range(2)]
    changes = []
    for image in batch.images:
        stored = pixels.stack([Image.open(io.BytesIO(image.png))], QUICK.network).float()
        own = pixels.load(site.train, site.train.by_person[image.person_id], QUICK.network, masked=True)
        changes.append((own - stored).abs().mean((1, 2, 3)).min())
    assert 0 < np.median(changes) < 20


def test_images_that_are_worse_than_their_starts_are_not_stored(site, checkpoints, runtime):
    recipe = replace(QUICK, memory=replace(AS_IN_PR2R, epochs=1, learning_rate=50))
    (batch,) = Condenser(site.train, checkpoints[-1:], recipe, runtime).run(list(site.train.by_person)[:2])
    assert (batch.pixel_change, batch.distance_after) == (0, batch.distance_before)


def test_soft_gates_keep_a_resnets_values_and_take_the_jumps_out_of_its_gradients():
    network = NetworkRecipe("timm/resnet18.tv_in1k", 32, 16)
    model = Identifier(Embedder.from_pretrained(network, Pretrained()), 3).eval()
    model.classifier.weight.data = torch.eye(3, model.embedder.dimension) / 10
    image, noise = torch.rand(2, 1, 3, 32, 16, generator=torch.Generator().manual_seed(0))

    def features_and_change(width):
        layers, runtime = matched_layers(model, None), Runtime(torch.device("cpu"), False)
        with soft_gates(model, width):
            before, after = (
                respond(model, layers, Group(one, torch.tensor([1]), [1]), runtime)
                for one in (image, image + noise / 255)
            )
        return before.features.embedding, (before.gradients[0] - after.gradients[0]).norm()

    (soft, soft_change), (plain, change) = map(features_and_change, (0.1, 0))
    assert torch.equal(soft, plain)
    assert soft_change < change / 2


def test_matching_features_brings_a_mix_nearer_to_its_person(site, checkpoints, runtime):
    def distance(epochs):
        memory = replace(QUICK.memory, epochs=epochs, matching_weight=0, images_per_person=1)
        (batch,) = Condenser(site.train, checkpoints[-1:], replace(QUICK, memory=memory), runtime).run(people)
        made = embed(checkpoints[-1].embedder, (decode(image.png) for image in batch.images), runtime)
        return 1 - (made * real).sum(1).mean()

    people = list(site.train.by_person)[:4]
    own = site.train.only(people)
    real = embed(checkpoints[-1].embedder, (mask_face(decode(own.read(i))) for i in range(len(own))), runtime)
    real = np.stack([track_vector(vectors) for vectors in np.split(real, 4)])
    assert distance(8) < 0.8 * distance(0)


def test_a_faces_detail_reaches_neither_the_starts_nor_the_targets(site, checkpoints, runtime):
    def chequered(index):
        image = np.array(decode(site.train.read(index)))
        image[2:18, 14:34] = 255 * ((np.indices((16, 20, 1)) // 4).sum(0) % 2)
        return encode_png(Image.fromarray(image))

    def contrast(images):
        return images[:, :, 2:9, 9:19].std((2, 3)).max().item()

    marked, model, seen = replace(site.train, read=chequered), copy.deepcopy(checkpoints[-1]), []
    model.embedder.register_forward_pre_hook(lambda _, inputs: seen.append(contrast(*inputs)))

    list(Condenser(marked, [model], QUICK, runtime).run(list(marked.by_person)[:2]))

    assert max(seen) < 0.3 * contrast(pixels.load(marked, [0], QUICK.network) / 255)


def test_people_seen_by_several_cameras_are_kept_first():
    labels = [Label(f"p{person}", str(camera)) for person in range(20) for camera in range(1 + (person < 3))]
    chosen = choose_people(ImageSet(labels, None), 5, [], seed=0)
    assert (set(chosen[:3]), len(chosen)) == ({"p0", "p1", "p2"}, 5)
    assert chosen != choose_people(ImageSet(labels, None), 5, [], seed=1)


def test_new_footage_and_the_earlier_memory_share_the_budget():
    earlier = [MemoryImage(f"old{person}", b"old") for person in range(6) for _ in range(2)]
    footage = ImageSet([Label("old0", "1"), Label("old0", "2"), *(Label(f"new{n}") for n in range(9))], None)
    chosen = choose_people(footage, 6, earlier, seed=0)

    merged = merge([MemoryImage(person, b"new") for person in chosen], earlier, 6)

    assert len(chosen) == 3
    assert len({image.person_id for image in merged}) == 6
    assert [image.png for image in merged if image.person_id == "old0"] == [b"new"]
