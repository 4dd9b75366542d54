"""timm's ResNets as re-identification uses them: mostly with a last stride of 1 and GeM pooling."""

from collections import OrderedDict
from collections.abc import Sequence

import timm
import torch
from torch import nn

from reidloop_engine.networks.branches import Branch
from reidloop_engine.networks.tensor_file import Tensors, load_strictly
from reidloop_engine.recipes.backbones import backbone_named

STAGES = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3", "layer4")


def gem_pool(maps: torch.Tensor, power: float = 3.0) -> torch.Tensor:
    """Generalised mean over the positions of [N, C, H, W]."""
    return maps.float().clamp(min=1e-6).pow(power).mean((2, 3)).pow(1 / power)


class ResNet(nn.Module):
    branches: tuple[Branch, ...] = (Branch(slice(None)),)

    def __init__(self, name: str, instance_norm: bool = False) -> None:
        super().__init__()
        record = backbone_named(name)
        whole = timm.create_model(record.architecture, num_classes=0, zero_init_last=False)
        last_stage = whole.get_submodule("layer4.0")
        convolutions = (layer for layer in last_stage.modules() if isinstance(layer, nn.Conv2d))
        self.unstrided = [layer for layer in convolutions if layer.stride != (1, 1)]
        for layer in self.unstrided:
            layer.stride = (record.last_stride, record.last_stride)
        if not record.padded_pooling:
            whole.maxpool = nn.MaxPool2d(3, 2, ceil_mode=True)
        self.name, self.dimension, self.gem = name, record.dimension, record.gem
        self.stages = nn.Sequential(OrderedDict((stage, getattr(whole, stage)) for stage in STAGES))
        widths = {f"layer{number}": self.dimension // 2 ** (4 - number) for number in (1, 2, 3)}
        self.instance_norms = nn.ModuleDict(
            {stage: nn.InstanceNorm2d(width, affine=True) for stage, width in widths.items() if instance_norm}
        )

    def blocks(self) -> list[nn.Module]:
        return [block for stage in list(self.stages)[4:] for block in stage.children()]

    def head_parameters(self) -> list[nn.Parameter]:
        """Those that do not start pretrained."""
        return list(self.instance_norms.parameters())

    def load_pretrained(self, tensors: Tensors) -> None:
        features = {name: tensor for name, tensor in tensors.items() if not name.startswith("fc.")}
        load_strictly(self.stages, features, self.name)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        maps = self.through(STAGES, images)
        return gem_pool(maps) if self.gem else maps.float().mean((2, 3))

    def through(self, stages: Sequence[str], maps: torch.Tensor) -> torch.Tensor:
        for stage in stages:
            maps = self.normalized_after(stage, self.stages.get_submodule(stage)(maps))
        return maps

    def normalized_after(self, stage: str, maps: torch.Tensor) -> torch.Tensor:
        return self.instance_norms[stage](maps) if stage in self.instance_norms else maps
