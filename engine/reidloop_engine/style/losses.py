"""Pr2R's Eq. 12 and 13. Their norms are taken as means, so that beta holds at any image size."""

import torch
import torchvision
from torch import nn
from torch.nn import functional

from reidloop_engine.networks.normalize import Normalize
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.networks.resnet import ResNet
from reidloop_engine.networks.tensor_file import load_strictly, section
from reidloop_engine.recipes.backbones import VGG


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
