"""timm's ResNets as re-identification uses them: mostly with a last stride of 1 and GeM pooling."""

import copy
import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import cast

import timm
import torch
from torch import nn
from torch.nn import functional

from reidloop_engine.networks.layers import Branch
from reidloop_engine.networks.tensor_file import Tensors, load_strictly
from reidloop_engine.recipes.backbones import backbone_named
from reidloop_engine.recipes.schema import MGN_PARTS, PART_DIMENSION, PCB_STRIPES

STAGES = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3", "layer4")

MGN_GLOBALS = 3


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


# ResNets whose embedding joins several parts of the body: PCB and MGN.


def _columns(part: int) -> slice:
    return slice(part * PART_DIMENSION, (part + 1) * PART_DIMENSION)


def _stripe_maxima(maps: torch.Tensor, count: int) -> list[torch.Tensor]:
    """Adaptive max pooling, which has no ONNX form. Stripes overlap where the rows do not divide evenly."""
    rows = maps.shape[2]
    stripes = (maps[:, :, n * rows // count : math.ceil((n + 1) * rows / count)] for n in range(count))
    return [functional.max_pool2d(stripe, stripe.shape[2:]).flatten(1) for stripe in stripes]


class PartedResNet(ResNet):
    def __init__(self, name: str, instance_norm: bool = False) -> None:
        super().__init__(name, instance_norm)
        self.reductions = nn.ModuleList(
            nn.Linear(self.dimension, PART_DIMENSION, bias=False) for _ in self.branches
        )
        self.dimension = len(self.branches) * PART_DIMENSION

    def head_parameters(self) -> list[nn.Parameter]:
        return [*super().head_parameters(), *self.reductions.parameters()]

    def joined(self, parts: list[torch.Tensor]) -> torch.Tensor:
        reduced = [reduction(part) for reduction, part in zip(self.reductions, parts, strict=True)]
        return torch.cat(reduced, dim=1).float()


class Pcb(PartedResNet):
    """Six stripes, whose cross-entropies are summed (Sun et al., 2018)."""

    branches = tuple(
        Branch(_columns(stripe), metric_weight=0, dex_share=1 / PCB_STRIPES) for stripe in range(PCB_STRIPES)
    )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        stripes = functional.adaptive_avg_pool2d(self.through(STAGES, images), (PCB_STRIPES, 1))
        return self.joined(list(stripes[..., 0].unbind(2)))


class Mgn(PartedResNet):
    """Three arms that see the body whole, in halves and in thirds (Wang et al., 2018).

    It averages the cross-entropies of all eight parts, and the metric losses of the three global ones.
    """

    branches = tuple(
        Branch(_columns(part), 1 / MGN_PARTS, metric_weight=MGN_PARTS / MGN_GLOBALS)
        if part < MGN_GLOBALS
        else Branch(_columns(part), 1 / MGN_PARTS, metric_weight=0, dex_share=0)
        for part in range(MGN_PARTS)
    )

    def __init__(self, name: str, instance_norm: bool = False) -> None:
        super().__init__(name, instance_norm)
        self.arms = nn.ModuleList(copy.deepcopy(self._global_arm()) for _ in range(2))
        for layer in self.unstrided:  # the global arm keeps its last stride
            layer.stride = (2, 2)

    def blocks(self) -> list[nn.Module]:
        shared = super().blocks()[: -sum(len(stage) for stage in self._arms()[0])]
        abreast = zip(*([*third, *fourth] for third, fourth in self._arms()), strict=True)
        return [*shared, *map(nn.ModuleList, abreast)]

    def load_pretrained(self, tensors: Tensors) -> None:
        super().load_pretrained(tensors)
        for arm in self.arms:
            arm.load_state_dict(self._global_arm().state_dict())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        shared = self.stages.get_submodule("layer3.0")(self.through(STAGES[:-2], images))
        maps = [fourth(self.normalized_after("layer3", third(shared))) for third, fourth in self._arms()]
        stripes = [*_stripe_maxima(maps[1], 2), *_stripe_maxima(maps[2], 3)]
        return self.joined([*(arm.amax((2, 3)) for arm in maps), *stripes])

    def _global_arm(self) -> nn.Sequential:
        third, fourth = list(self.stages)[-2:]
        return nn.Sequential(nn.Sequential(*list(third.children())[1:]), fourth)

    def _arms(self) -> list[list[nn.Sequential]]:
        return [cast(list[nn.Sequential], list(arm.children())) for arm in (self._global_arm(), *self.arms)]
