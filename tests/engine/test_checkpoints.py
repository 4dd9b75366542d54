"""Checkpoints in the shapes that torchreid and fast-reid save, made from torchvision's ResNet-50."""

import io
import zipfile
from collections import Counter

import numpy as np
import pytest
import torch
import torchvision

from reidloop_engine.errors import WeightsError
from reidloop_engine.networks import checkpoints
from reidloop_engine.networks.checkpoints import read_checkpoint
from reidloop_engine.networks.layers import Normalize

PIXELS = torch.rand(2, 3, 64, 32, generator=torch.Generator().manual_seed(0))


def saved(content, **options):
    torch.save(content, file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.fixture
def resnet():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = torchvision.models.resnet50().eval().requires_grad_(False)
    network.fc = torch.nn.Identity()
    return network


def test_torchreids_checkpoint_gives_the_mean_of_its_last_maps(resnet):
    state = resnet.state_dict() | {"classifier.weight": torch.ones(751, 2048)}
    state = {f"module.{name}": tensor for name, tensor in state.items()}
    checkpoint = {
        "state_dict": state,
        "epoch": 60,
        "rank1": np.float32(0.88),
        "scheduler": {"at": Counter([20])},
    }
    data = saved(checkpoint, _use_new_zipfile_serialization=False)  # as its model zoo's are
    torch.testing.assert_close(
        read_checkpoint(data, "torchreid")(PIXELS).embedding, resnet(Normalize()(PIXELS))
    )


def test_fast_reids_checkpoint_keeps_its_pooling_stride_neck_and_normalisation(resnet):
    resnet.maxpool, neck = torch.nn.MaxPool2d(3, 2, ceil_mode=True), torch.nn.BatchNorm1d(2048).eval()
    resnet.layer4[0].conv2.stride = resnet.layer4[0].downsample[0].stride = (1, 1)
    neck.running_mean += torch.linspace(-9, 9, 2048)
    state = resnet.state_dict(prefix="backbone.") | neck.state_dict(prefix="heads.bottleneck.0.")
    state |= {"pixel_mean": torch.full((1, 3, 1, 1), 127.5), "pixel_std": torch.full((1, 3, 1, 1), 51.0)}
    data = saved({"model": state | {"heads.weight": torch.ones(751, 2048)}, "metric": np.float64(0.9)})
    torch.testing.assert_close(
        read_checkpoint(data, "fast-reid")(PIXELS).embedding, neck(resnet((PIXELS - 0.5) / 0.2))
    )
    with pytest.raises(WeightsError, match="with the format fast-reid"):
        read_checkpoint(data, "torchreid")


@pytest.mark.parametrize(
    ("tensor", "named"),
    [
        ("conv2.0.conv2a.conv1.weight", "an OSNet"),
        ("backbone.layer1.0.bn1.IN.weight", "IBN"),
        ("backbone.NL_2.0.g.weight", "non-local"),
        ("backbone.cls_token", "vision transformer"),
        ("layer3.22.conv1.weight layer3.6.conv1.weight", "ResNet-101"),
        ("layer1.0.conv2.weight", "ResNet-18"),
        ("fc.0.weight", "resnet50_fc512"),
        ("features.0.weight", "unknown architecture.*features.0.weight"),
    ],
)
def test_another_architecture_is_refused_by_name(tensor, named):
    with pytest.raises(WeightsError, match=named):
        read_checkpoint(saved(dict.fromkeys(tensor.split(), torch.ones(1))), "torchreid")


def test_no_code_is_run_and_damage_and_bombs_are_refused(tmp_path, monkeypatch):
    class Writes:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    with pytest.raises(WeightsError, match=r"Python object \S*open"):
        read_checkpoint(saved({"state_dict": Writes()}), "torchreid")
    assert not (tmp_path / "written").exists()
    whole = saved({"conv1.weight": torch.zeros(10_000)})
    for data, cause in ((whole[:999], "damaged"), (b"text", "damaged"), (saved([1]), "holds no model")):
        with pytest.raises(WeightsError, match=cause):
            read_checkpoint(data, "torchreid")
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data/0", bytes(100_000))
    monkeypatch.setattr(checkpoints, "LARGEST_BYTES", 50_000)
    with pytest.raises(WeightsError, match="unpacks to more"):
        read_checkpoint(bomb.getvalue(), "torchreid")
