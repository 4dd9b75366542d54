import copy
import io

import pytest
import safetensors.torch
import torch
import transformers
from timm.models.vision_transformer import Block

from reidloop_engine import runtime as runtimes
from reidloop_engine.errors import WeightsError
from reidloop_engine.networks import tensor_file
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import Embedders, embed_pixels
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import NetworkRecipe

DINO = NetworkRecipe("facebook/dinov2-small", 140, 70)
RESNET = NetworkRecipe("timm/resnet18.a1_in1k", 64, 32)


def noise(network):
    return torch.rand(2, 3, network.height, network.width, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def test_dinov2_gives_the_class_token_of_its_publishers_implementation():
    embedder = Embedder.from_pretrained(DINO, Pretrained())
    reference = transformers.AutoModel.from_pretrained(DINO.backbone).eval()
    expected = reference(embedder.normalize(noise(DINO))).pooler_output
    torch.testing.assert_close(embedder(noise(DINO)).pooled, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("network", "key"),
    [
        (DINO, "layernorm.bias"),
        (DINO, "encoder.layer.3.attention.attention.key.bias"),
        (RESNET, "bn1.bias"),
    ],
)
def test_a_renamed_key_is_refused(tmp_path, network, key):
    tensors = Pretrained().load(network.backbone)
    tensors["renamed"] = tensors.pop(key)
    path = tmp_path / f"{network.backbone}.safetensors"
    path.parent.mkdir()
    safetensors.torch.save_file(tensors, path)
    with pytest.raises(WeightsError, match="bias"):
        Embedder.from_pretrained(network, Pretrained(tmp_path))


def test_pickles_missing_files_and_newer_formats_are_refused(monkeypatch):
    pickled = io.BytesIO()
    torch.save({"weight": torch.ones(1)}, pickled)
    with pytest.raises(WeightsError, match="not valid safetensors"):
        Embedder.from_bytes(pickled.getvalue())
    with pytest.raises(WeightsError, match=r"some/other\.safetensors"):
        Pretrained().load("some/other")
    with monkeypatch.context() as future:
        future.setattr(tensor_file, "FORMAT", 2)
        newer = tensor_file.dump("model", {})
    with pytest.raises(WeightsError, match="Upgrade reidloop"):
        Embedder.from_bytes(newer)


@pytest.mark.parametrize(
    ("capabilities", "precision"),
    [
        ({"avx2", "avx512f"}, "float32"),
        ({"avx512_bf16"}, "bfloat16"),
        ({"amx_bf16"}, "bfloat16"),
    ],
)
def test_precision_follows_the_processor(monkeypatch, capabilities, precision):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("reidloop_engine.gpu.processor_flags", lambda: frozenset(capabilities))
    assert runtimes.Runtime.detect().precision == precision


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize(("trained", "shared"), [("blocks.2.mlp.fc2.bias", 2), ("cls_token", 0)])
def test_versions_share_the_blocks_before_their_first_difference(monkeypatch, trained, shared, bfloat16):
    network = NetworkRecipe(DINO.backbone, 28, 28, transformer_blocks=4, pooling="body")
    runtime, old = (
        runtimes.Runtime(torch.device("cpu"), bfloat16),
        Embedder.from_pretrained(network, Pretrained()),
    )
    new, forward, passes = copy.deepcopy(old), Block.forward, []
    new.backbone.vit.get_parameter(trained).data[..., ::2] += 1
    before = new.to_bytes()
    together, alone = Embedders([old, new], runtime), Embedders([new], runtime)
    together(1 - noise(network))
    monkeypatch.setattr(Block, "forward", lambda *given: passes.append(1) or forward(*given))

    of_old, of_new = together(noise(network))
    assert len(passes) == 8 - shared
    assert (of_new == alone(noise(network))[0]).all()
    assert abs(of_new - of_old).max() > 0.02
    assert abs(of_new - embed_pixels(new, noise(network), runtime).numpy()).max() < (
        0.02 if bfloat16 else 1e-5
    )
    assert new.to_bytes() == before
