"""What every record in `BACKBONES` must do. A new one is tested with no change here."""

import re
import zlib
from dataclasses import replace

import pytest
import timm
import torch
from torch.nn import functional

from reidloop_engine.errors import RecipeError
from reidloop_engine.networks import tensor_file
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.networks.resnet import gem_pool
from reidloop_engine.recipes import backbones
from reidloop_engine.recipes.backbones import BACKBONES, Backbone
from reidloop_engine.recipes.schema import NetworkRecipe


def noise(network):
    return torch.rand(2, 3, network.height, network.width, generator=torch.Generator().manual_seed(0))


def small(backbone):
    side = backbone.patch or 16
    return NetworkRecipe(backbone.name, 4 * side, 2 * side, backbone.blocks if backbone.patch else 12)


def timms_features(backbone, embedder, pixels):
    """From timm's own forward pass, with the embedder's weights."""
    images = (pixels - torch.tensor(backbone.mean).view(3, 1, 1)) / torch.tensor(backbone.std).view(3, 1, 1)
    if backbone.patch:
        return embedder.backbone.vit.forward_features(images)[:, 0]
    with torch.device("meta"):
        reference = timm.create_model(backbone.architecture, num_classes=0).eval()
    reference.load_state_dict(embedder.backbone.stages.state_dict(), assign=True)
    for layer in reference.layer4[0].modules() if backbone.last_stride == 1 else ():
        layer.stride = (1, 1)
    if not backbone.padded_pooling:
        reference.maxpool.padding, reference.maxpool.ceil_mode = 0, True
    maps = reference.forward_features(images)
    assert maps.shape[2:] == (4 // backbone.last_stride, 2 // backbone.last_stride)
    return gem_pool(maps) if backbone.gem else maps.mean((2, 3))


@torch.no_grad()
def check_contract(backbone, embedder):
    network = embedder.network
    pixels, features = noise(network), embedder(noise(network))
    assert features.embedding.shape == (2, backbone.dimension) == (2, embedder.dimension)
    assert len(embedder.backbone.blocks()) == backbone.blocks
    torch.testing.assert_close(
        features.pooled, timms_features(backbone, embedder, pixels), atol=1e-4, rtol=1e-4
    )
    if backbone.patch:
        with pytest.raises(RecipeError, match=f"multiples of {backbone.patch}"):
            replace(network, height=network.height + 1)

    data = embedder.to_bytes()
    description = tensor_file.parse("model", data)[1]
    assert description["network"]["height"] == network.height
    assert description["preprocessing"]["mean"] == list(backbone.mean)
    assert torch.equal(Embedder.from_bytes(data)(pixels).embedding, features.embedding)


@pytest.mark.parametrize("backbone", BACKBONES, ids=lambda backbone: backbone.name)
def test_a_backbone_loads_its_pinned_weights_and_is_the_network_that_its_record_describes(backbone):
    assert backbone.licence or backbone.terms
    assert re.fullmatch("[0-9a-f]{40}", backbone.revision)
    assert Pretrained().find(backbone.name).parent.name == backbone.revision
    check_contract(backbone, Embedder.from_pretrained(small(backbone), Pretrained()))


def test_a_record_alone_adds_a_transformer_with_registers_or_its_own_normalisation(monkeypatch):
    common = {"revision": "", "licence": None, "blocks": 1}
    registers = {"architecture": "vit_small_patch14_reg4_dinov2", "dimension": 384, "patch": 14}
    clip = {
        "architecture": "vit_base_patch16_clip_224",
        "dimension": 768,
        "patch": 16,
        "mean": (0.5, 0.4, 0.3),
    }
    for fields in (registers, clip):
        backbone = Backbone(name="new", **common, **fields)
        monkeypatch.setattr(backbones, "BACKBONES", [backbone])
        published = timm.create_model(backbone.architecture, depth=1, num_classes=3).state_dict()
        embedder = Embedder(small(backbone)).eval()
        embedder.backbone.load_pretrained(published)
        check_contract(backbone, embedder)


def test_an_unknown_backbone_is_refused_with_the_known_ones():
    with pytest.raises(RecipeError, match=r"'timm/resnet34'.*facebook/dinov2-small"):
        NetworkRecipe("timm/resnet34")


@pytest.mark.parametrize(
    ("network", "released"),
    [
        (NetworkRecipe("facebook/dinov2-small", 56, 28, 2), [0.04115, 0.03358, 0.06982, 0.01647]),
        (NetworkRecipe("timm/resnet50.a1_in1k", 64, 32), [0.00831, 0.01213, 0.00082, 0.01215]),
        (NetworkRecipe("timm/resnet18.a1_in1k", 96, 32, head="pcb"), [0.00045, 0.02659, -0.01846, 0.03794]),
        (
            NetworkRecipe("timm/resnet18.a1_in1k", 72, 24, instance_norm=True, head="mgn"),
            [-0.0068, 0.02192, 0.01988, -0.00888],
        ),
    ],
    ids=["dinov2", "resnet50", "pcb", "mgn"],
)
@torch.no_grad()
def test_stored_weights_give_the_vectors_that_the_first_release_gave(network, released):
    """Each tensor is drawn from its name, so a renamed one changes the vector too."""
    embedder = Embedder(network).eval()
    for name, tensor in embedder.state_dict().items():
        if tensor.is_floating_point():
            drawn = torch.randn(
                tensor.shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode()))
            )
            is_matrix = tensor.dim() > 1 and "normalize" not in name
            tensor.copy_(drawn / tensor[0].numel() ** 0.5 if is_matrix else 1 + drawn / 10)
    vector = functional.normalize(embedder(noise(network)).embedding)[0]
    assert vector[[0, 1, -2, -1]].tolist() == pytest.approx(released, abs=3e-5)
