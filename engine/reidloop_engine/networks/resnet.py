"""ResNets as re-identification uses them: last stride 1, GeM pooling."""

from collections import OrderedDict

import torch
import torchvision
from torch import nn

from reidloop_engine.networks.tensor_file import Tensors, load_strictly

STAGES = ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4")


def gem_pool(maps: torch.Tensor, power: float = 3.0) -> torch.Tensor:
    """Generalised mean over the positions of [N, C, H, W]."""
    return maps.float().clamp(min=1e-6).pow(power).mean((2, 3)).pow(1 / power)


class ResNet(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        whole = torchvision.models.resnet18() if "resnet18" in name else torchvision.models.resnet50()
        for layer in whole.layer4[0].modules():
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)
        self.name = name
        self.dimension: int = whole.fc.in_features
        self.stages = nn.Sequential(OrderedDict((stage, getattr(whole, stage)) for stage in STAGES))

    def blocks(self) -> list[nn.Module]:
        return [block for stage in list(self.stages)[4:] for block in stage.children()]

    def load_pretrained(self, tensors: Tensors) -> None:
        features = {name: tensor for name, tensor in tensors.items() if not name.startswith("fc.")}
        load_strictly(self.stages, features, self.name)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return gem_pool(self.stages(images))
