"""Training a style model to restore a site's images after their colours were shifted."""

from collections.abc import Callable

import numpy as np
import torch
import torchvision
from torch import nn
from torch.nn import functional

from reidloop_engine import pixels
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.networks.layers import Normalize
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.networks.resnet import ResNet
from reidloop_engine.networks.tensor_file import load_strictly, require_finite, section
from reidloop_engine.recipes.backbones import MOBILENET, VGG
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime, memory_limited_by
from reidloop_engine.style.network import StyleModel

SPREAD_SAMPLE = 256


# Pr2R's Eq. 12 and 13. Their norms are taken as means, so that beta holds at any image size.


def early_layers(name: str, pretrained: Pretrained) -> nn.Module:
    """The frozen extractor xi: VGG-16 up to relu2_2, or a ResNet up to its first stage."""
    if name == VGG.name:
        features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
        load_strictly(features, section(pretrained.load(name), "features."), name)
        layers = list(features)[:9]
    else:
        resnet = ResNet(name)
        resnet.load_pretrained(pretrained.load(name))
        layers = list(resnet.stages)[:5]
    return nn.Sequential(Normalize(), *layers).eval().requires_grad_(False)


def perceptual_loss(extractor: nn.Module, restored: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Eq. 12."""
    return functional.mse_loss(extractor(restored), extractor(target))


def reconstruction_loss(
    extractor: nn.Module, restored: torch.Tensor, target: torch.Tensor, beta: float
) -> torch.Tensor:
    """Eq. 13."""
    return functional.l1_loss(restored, target) + beta * perceptual_loss(extractor, restored, target)


def channel_statistics(images: torch.Tensor) -> torch.Tensor:
    """[N, 2, 3]: each image's channel means and deviations."""
    return torch.stack([images.mean((2, 3)), images.std((2, 3))], dim=1)


def shift_colours(images: torch.Tensor, statistics: torch.Tensor) -> torch.Tensor:
    """Replace each image's channel means and deviations."""
    mean, std = channel_statistics(images)[..., None, None].unbind(1)
    new_mean, new_std = statistics[..., None, None].unbind(1)
    return ((images - mean) / (std + 1e-4) * new_std.clamp(min=0.01) + new_mean).clamp(0, 1)


@memory_limited_by("style.batch_size")
def train_style(
    images: ImageSet,
    recipe: Recipe,
    steps: int,
    pretrained: Pretrained,
    runtime: Runtime,
    progress: Callable[[float], None] = lambda _: None,
) -> StyleModel:
    """Always in float32: the network is small, and its kernels need the digits."""
    style, random = recipe.style, np.random.default_rng([recipe.seed, 1])

    def sample(count: int) -> torch.Tensor:
        indices = random.integers(len(images), size=count).tolist()
        return runtime.pixels(pixels.load(images, indices, recipe.network))

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        model = StyleModel()
    if style.pretrained:
        model.load_pretrained(pretrained.load(MOBILENET.name))
    runtime.place(model).train()
    extractor = runtime.place(early_layers(style.perceptual_network, pretrained))
    optimizer = torch.optim.Adam(model.parameters(), style.learning_rate)
    spread, centre = torch.std_mean(channel_statistics(sample(SPREAD_SAMPLE)), dim=0)

    def other_statistics() -> torch.Tensor:
        if style.shift == "batch":
            deviation, mean = torch.std_mean(sample(style.batch_size), dim=(0, 2, 3))
            return torch.stack([mean, deviation])[None]
        draws = torch.from_numpy(random.standard_normal((style.batch_size, 2, 3), np.float32))
        return centre + spread * draws.to(runtime.device)

    for step in range(steps):
        target = sample(style.batch_size)
        restored = model(shift_colours(target, other_statistics()))
        loss = reconstruction_loss(extractor, restored, target, style.perceptual_weight)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        progress((step + 1) / steps)
    require_finite(*model.parameters())
    return model.eval()
