"""Training the starter. It reads only DINOv2's weights, and every random draw follows from the seed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from reidloop_engine import pixels
from reidloop_engine.data.masking import mask_face
from reidloop_engine.drawing.cameras import Camera, Crop
from reidloop_engine.drawing.figures import Figure, Region
from reidloop_engine.drawing.outfits import look_alike, random_outfit
from reidloop_engine.errors import RecipeError
from reidloop_engine.networks import tensor_file
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.networks.transformer import BodyPooling, use_plain_attention
from reidloop_engine.recipes.backbones import backbone_named
from reidloop_engine.recipes.named import DEFAULT
from reidloop_engine.runtime import Runtime
from reidloop_engine.starter.weights import KIND
from reidloop_engine.training.augment import erase
from reidloop_engine.training.losses import contrastive_loss
from reidloop_engine.training.optimizers import orthogonal_step

FAMILY, CAMERAS, VIEWS = 3, 6, 4  # A family is a person and their look-alikes.
PAIRS_OF_VIEWS = ((0, 1), (2, 3), (0, 2), (1, 3), (0, 3), (1, 2))
SMALL_IMAGES = replace(DEFAULT.network, height=112, width=56)
RANK, FROZEN_BLOCKS, TEMPERATURE, WARMUP_STEPS, DECAY_SHARE = 32, 4, 0.05, 20, 0.7
# Four times this rate for the factors ruins what DINOv2 knows.
FACTOR_RATE, PROJECTION_RATE, FINDER_RATE = 5e-4, 2e-4, 3e-3
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
POOLING = "backbone.pooling."


@dataclass(frozen=True)
class Plan:
    seed: int = 0
    steps: int = 1300
    small_share: float = 0.7  # The first steps see smaller images, which cost two thirds as much.
    families: int = 8  # in a batch
    steps_per_crowd: int = 4


class Lesson(NamedTuple):
    images: torch.Tensor  # two of each person, from two cameras
    regions: torch.Tensor  # [N, regions, patches]: the share of each patch that each region covers


class Factors(nn.Module):
    """A change of low rank to a frozen linear layer (Hu et al., 2021)."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.right = nn.Parameter(torch.randn(RANK, layer.in_features) / layer.in_features**0.5)
        self.left = nn.Parameter(torch.zeros(layer.out_features, RANK))

    def add(self, _: nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor) -> torch.Tensor:
        thin = inputs[0].flatten(0, 1) @ self.right.T
        return torch.addmm(output.flatten(0, 1), thin, self.left.T).view_as(output)


class FactorsMuon(torch.optim.Optimizer):
    """Thin factors and a long run afford more exact steps and more momentum than an update takes."""

    def __init__(self, weights: Iterable[nn.Parameter], rate: float) -> None:
        super().__init__(weights, {"lr": rate, "peak_lr": rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weights in group["params"]:
            momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
            ahead = weights.grad.lerp(momentum.lerp_(weights.grad, 0.1), 0.9)
            weights.sub_(orthogonal_step(ahead, [NEWTON_SCHULZ] * 5), alpha=group["lr"])


def draw_crowd(plan: Plan, number: int) -> list[list[Crop]]:
    """Return each person's crops. They share a few cameras, so that no background tells them apart."""
    random = np.random.default_rng([plan.seed, 20, number])
    cameras, figures = [Camera(random) for _ in range(CAMERAS)], list[Figure]()
    for _ in range(plan.families):
        first = random_outfit(random)
        figures += map(Figure, [first, *(look_alike(first, random) for _ in range(FAMILY - 1))])

    def crop(figure: Figure, camera: Camera) -> Crop:
        image, regions = camera.photograph(figure, random, [one for one in figures if one is not figure])
        return Crop(mask_face(image) if random.random() < 0.5 else image, regions)

    return [[crop(one, cameras[at]) for at in random.permutation(CAMERAS)[:VIEWS]] for one in figures]


class StarterTrainer(nn.Module):
    """Its own state is all that is learned. It can stop after any step, and go on in another process."""

    def __init__(self, plan: Plan, pretrained: Pretrained, runtime: Runtime) -> None:
        super().__init__()
        self.plan, self.runtime, self.step = plan, runtime, 0
        self._crowd = cache(partial(draw_crowd, plan))
        self._embedders = [
            Embedder.from_pretrained(one, pretrained) for one in (SMALL_IMAGES, DEFAULT.network)
        ]
        embedder = self._embedders[0]
        trained = {layer for block in embedder.backbone.blocks()[FROZEN_BLOCKS:] for layer in block.modules()}
        self._layers = {
            name: layer
            for name, layer in embedder.named_modules()
            if layer in trained and isinstance(layer, nn.Linear)
        }
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(plan.seed)
            self.factors = nn.ModuleList(map(Factors, self._layers.values()))
            self.pooling = BodyPooling(embedder.dimension)
            nn.init.normal_(self.pooling.projection.weight, std=0.005)
        self.neck = nn.BatchNorm1d(embedder.dimension, momentum=0.02).requires_grad_(False)
        # It evens out what the projection reads, and is folded into it at the end.
        self.evening = nn.BatchNorm1d(self.pooling.projection.in_features, momentum=0.02, affine=False)
        self.pooling.projection.register_forward_pre_hook(lambda _, inputs: self.evening(*inputs))
        self._found: list[torch.Tensor] = []
        self.pooling.finder.register_forward_hook(lambda _, __, logits: self._found.append(logits))
        for one in self._embedders:
            self._attach(one)
        self.to(runtime.device)
        rates = {self.pooling.projection: PROJECTION_RATE, self.pooling.finder: FINDER_RATE}
        head = [{"params": layer.parameters(), "peak_lr": rate} for layer, rate in rates.items()]
        self._optimizers = [
            FactorsMuon(self.factors.parameters(), FACTOR_RATE),
            torch.optim.AdamW(head, betas=(0.9, 0.98)),
        ]

    def run(self) -> Iterator[float]:
        """Train to the last step, and give each step's loss."""
        while (step := self.step) < (steps := self.plan.steps):
            embedder = self._embedders[step >= self.plan.small_share * steps]
            images, regions = self._lesson(embedder)
            with self.runtime.autocast():
                embedding = embedder(images).embedding
            people = torch.arange(len(images), device=images.device) // 2
            loss = contrastive_loss(embedding, people, TEMPERATURE).mean()
            loss = loss + functional.cross_entropy(self._found.pop().float().mT, regions)
            loss.backward()
            share = min(1, (step + 1) / WARMUP_STEPS, (steps - step) / (DECAY_SHARE * steps))
            for optimizer in self._optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = share * group["peak_lr"]
                optimizer.step()
                optimizer.zero_grad()
            self.step += 1
            yield loss.item()

    @torch.no_grad()
    def difference(self) -> bytes:
        """Return the file that `load_starter` reads."""
        whole = self.pooling.state_dict(prefix=POOLING) | self.neck.state_dict(prefix="neck.")
        mean, variance = self.evening.get_buffer("running_mean"), self.evening.get_buffer("running_var")
        weights = (self.pooling.projection.weight / (variance + self.evening.eps).sqrt()).half()
        whole[f"{POOLING}projection.weight"] = weights
        whole[f"{POOLING}projection.bias"] = self.pooling.projection.bias - weights.float() @ mean
        tensors = {f"whole.{name}": tensor for name, tensor in whole.items()}
        for name, factors in zip(self._layers, self.factors, strict=True):
            tensors |= {f"{side}.{name}.weight": one.half() for side, one in factors.named_parameters()}
        return tensor_file.dump(KIND, tensors, plan=vars(self.plan))

    def save(self) -> bytes:
        tensors = self.state_dict(prefix="learned.")
        for number, optimizer in enumerate(self._optimizers):
            for index, slots in optimizer.state_dict()["state"].items():
                tensors |= {f"{number}.{index}.{slot}": value for slot, value in slots.items()}
        return tensor_file.dump("starter's training state", tensors, step=self.step, plan=vars(self.plan))

    def restore(self, data: bytes) -> None:
        tensors, description = tensor_file.parse("starter's training state", data)
        if Plan(**description["plan"]) != self.plan:
            raise RecipeError(
                f"The saved run has another plan, {description['plan']}. Delete it to start again."
            )
        tensor_file.load_strictly(self, tensor_file.section(tensors, "learned."), "the training state")
        for number, optimizer in enumerate(self._optimizers):
            state = optimizer.state_dict()
            indices = (index for group in state["param_groups"] for index in group["params"])
            state["state"] = {index: tensor_file.section(tensors, f"{number}.{index}.") for index in indices}
            optimizer.load_state_dict(state)
        self.step = description["step"]

    def _attach(self, embedder: Embedder) -> None:
        self.runtime.place(embedder.requires_grad_(False))
        if self.runtime.device.type == "cpu":
            use_plain_attention(embedder)
        embedder.backbone.pooling, embedder.neck = self.pooling, self.neck
        for name, factors in zip(self._layers, self.factors, strict=True):
            assert isinstance(factors, Factors)
            embedder.get_submodule(name).register_forward_hook(factors.add)

    def _lesson(self, embedder: Embedder) -> Lesson:
        random = np.random.default_rng([self.plan.seed, 21, self.step])
        turn, crowd = divmod(self.step, -(-self.plan.steps // self.plan.steps_per_crowd))
        views = PAIRS_OF_VIEWS[turn % len(PAIRS_OF_VIEWS)]
        crops = [own[view] for own in self._crowd(crowd) for view in views]
        images = self.runtime.pixels(pixels.stack((crop.image for crop in crops), embedder.network))
        maps = torch.from_numpy(np.stack([np.asarray(crop.regions) for crop in crops])).long()
        regions = functional.one_hot(maps, len(Region)).permute(0, 3, 1, 2).float().to(images.device)
        if turn >= 2:  # A crop that is seen again is seen in the mirror.
            images, regions = images.flip(3), regions.flip(3)

        def jitter(channels: int, spread: float) -> torch.Tensor:
            factors = random.lognormal(0, spread, (len(crops), channels, 1, 1))
            return torch.from_numpy(factors).to(images)

        images = (images ** jitter(1, 0.08) * jitter(1, 0.08) * jitter(3, 0.02)).clamp(0, 1)
        patch = backbone_named(embedder.network.backbone).patch or 1
        grid = (embedder.network.height // patch, embedder.network.width // patch)
        return Lesson(erase(images, 0.2, random), functional.adaptive_avg_pool2d(regions, grid).flatten(2))
