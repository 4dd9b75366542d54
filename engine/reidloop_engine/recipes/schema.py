"""A recipe's fields, and the overrides that name them. The defaults are Pr2R as published."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from reidloop_engine.errors import RecipeError
from reidloop_engine.recipes.backbones import MOBILENET, backbone_named

PART_DIMENSION, PCB_STRIPES, MGN_PARTS = 256, 6, 8
USUAL_BLOCKS = 12
MOST_STEPS = 10_000_000


def _within(part: object, section: str, **bounds: tuple[float, float]) -> None:
    for name, (low, high) in bounds.items():
        value = getattr(part, name)
        if value is not None and not low <= value <= high:
            raise RecipeError(f"{section}.{name} is {value}; it must lie between {low} and {high}.")


@dataclass(frozen=True)
class NetworkRecipe:
    """What all versions of one lineage share."""

    backbone: str = "torchvision/resnet50"  # one of `BACKBONES`
    height: int = 256
    width: int = 128
    transformer_blocks: int = USUAL_BLOCKS  # fewer drop the last ones, for speed; ResNets ignore it
    instance_norm: bool = False  # after a ResNet's first three stages, as in DEX's baseline
    head: Literal["global", "pcb", "mgn"] = "global"  # the last two are for ResNets
    pooling: Literal["token", "body"] = "token"  # `body` also reads the person's patches; ResNets ignore it

    def __post_init__(self) -> None:
        backbone = backbone_named(self.backbone)
        patch, most_blocks = backbone.patch, backbone.blocks if backbone.patch else USUAL_BLOCKS
        _within(self, "network", height=(16, 512), width=(16, 512), transformer_blocks=(1, most_blocks))
        if patch and (self.height % patch or self.width % patch):
            raise RecipeError(
                f"network.height and network.width must be multiples of {patch} for {self.backbone}."
            )
        if self.is_transformer and (self.instance_norm or self.head != "global"):
            raise RecipeError(f"network.instance_norm and network.head need a ResNet, not {self.backbone}.")
        if self.instance_norm and max(self.height, self.width) < 32:
            raise RecipeError("network.instance_norm needs a network.height of 32 or more.")

    @property
    def is_transformer(self) -> bool:
        return backbone_named(self.backbone).patch is not None

    @property
    def dimension(self) -> int:
        """The length of its vectors."""
        parts = {"pcb": PCB_STRIPES, "mgn": MGN_PARTS}.get(self.head)
        return parts * PART_DIMENSION if parts else backbone_named(self.backbone).dimension

    def __str__(self) -> str:
        whole = backbone_named(self.backbone).blocks if self.is_transformer else USUAL_BLOCKS
        blocks = f" with {self.transformer_blocks} blocks" if self.transformer_blocks < whole else ""
        norm = ", instance normalisation" if self.instance_norm else ""
        head = f", {self.head} head" if self.head != "global" else ""
        pooling = ", body pooling" if self.is_transformer and self.pooling == "body" else ""
        return f"{self.backbone}{blocks} at {self.height}x{self.width}{norm}{head}{pooling}"


@dataclass(frozen=True)
class TrainRecipe:
    people_per_batch: int = 32
    images_per_person: int = 4
    first_epochs: float = 80
    later_epochs: float = 60
    min_steps: int = 1
    max_cpu_steps: int | None = None
    steps: int | None = None  # overrides the four fields above
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"  # Muon leaves all but linear layers to AdamW
    learning_rate: float = 0.008
    head_learning_rate: float = 0.008
    weight_decay: float = 1e-4
    schedule: Literal["step", "cosine", "linear"] = "step"  # `linear` falls over the last 70% of the steps
    warmup_epochs: float = 10  # for the step schedule; the others warm up for a share of their steps
    decay_epoch: float = 30
    metric_loss: Literal["triplet", "contrastive"] = "triplet"
    label_smoothing: float = 0.0
    logit_scale: float = 1.0  # below 1, the classifier stays unsure for longer
    erase_probability: float = 0.5
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    centre_weight: float = 0.0
    layer_decay: float = 1.0  # each block's learning rate, as a share of the next one's
    frozen_blocks: int = 0  # the backbone's first ones; the last is always trained
    images_per_classifier_row: int = 4  # whose mean embedding the row starts as
    compile: bool = False  # torch.compile, which needs a C++ compiler
    multi_source: bool = False  # all sites at once; for the engine alone

    def __post_init__(self) -> None:
        steps, epochs, share = (1, MOST_STEPS), (0, 10_000), (0, 1)
        _within(self, "train", people_per_batch=(2, 512), images_per_person=(2, 32))
        _within(self, "train", min_steps=steps, max_cpu_steps=steps, steps=steps)
        _within(self, "train", first_epochs=epochs, later_epochs=epochs)
        _within(self, "train", warmup_epochs=epochs, decay_epoch=epochs)
        _within(self, "train", learning_rate=(0, 1000), head_learning_rate=(0, 1000), weight_decay=share)
        _within(self, "train", label_smoothing=share, erase_probability=share, logit_scale=(0.01, 100))
        _within(self, "train", centre_weight=share, layer_decay=share, frozen_blocks=(0, 64))
        _within(self, "train", images_per_classifier_row=(1, 64))


@dataclass(frozen=True)
class DexRecipe:
    """Implicit augmentation of the features that the classifier sees."""

    covariance: Literal["off", "domain", "class"] = "off"  # `domain` is DEX, and `class` is ISDA
    strength: float = 7.5  # lambda at the last step
    sampled_classes: int | None = None  # DEXLite takes 2,000
    diagonal: bool = False  # ISDA's covariances always are

    def __post_init__(self) -> None:
        _within(self, "dex", strength=(0, 1000), sampled_classes=(2, 1_000_000))


@dataclass(frozen=True)
class ReplayRecipe:
    weight: float = 1.0  # lambda in Eq. 14; 0 turns replay off
    style_weight: float = 4.5  # gamma in Eq. 14; 0 turns restyling off
    people_per_batch: int = 32
    images_per_person: int = 4
    styled_share: float = 1.0  # how much of each batch is restyled
    one_pass: bool = False  # all batches in one forward pass: more negatives, more memory
    feature_distillation: float = 0.0
    affinity_distillation: float = 0.0
    previous_weights_share: float = 0.0
    enough_images: int = 1  # with fewer, at 8 a person at most, the previous weights get a larger share
    extra_domains: tuple[str, ...] = ()  # rolled-back sites to replay as well
    frozen_neck: bool = (
        False  # later updates keep the BNNeck's statistics, which the new site would take over
    )

    def __post_init__(self) -> None:
        weight, share = (0, 1000), (0, 1)
        _within(self, "replay", weight=weight, style_weight=weight)
        _within(self, "replay", feature_distillation=weight, affinity_distillation=weight)
        _within(self, "replay", people_per_batch=(2, 512), images_per_person=(1, 32))
        _within(self, "replay", styled_share=share, previous_weights_share=share)
        _within(self, "replay", enough_images=(1, 1_000_000))


@dataclass(frozen=True)
class StyleRecipe:
    steps: int = 20_000
    max_cpu_steps: int | None = None
    batch_size: int = 32
    learning_rate: float = 2e-4
    shift: Literal["batch", "spread"] = "batch"
    perceptual_weight: float = 0.01  # beta in Eq. 13
    perceptual_network: Literal["torchvision/vgg16", "timm/resnet18.a1_in1k"] = "torchvision/vgg16"
    pretrained: bool = True  # start from torchvision/mobilenet_v3_small

    def __post_init__(self) -> None:
        _within(self, "style", steps=(1, MOST_STEPS), max_cpu_steps=(1, MOST_STEPS), batch_size=(2, 1024))
        _within(self, "style", learning_rate=(0, 1), perceptual_weight=(0, 1000))


@dataclass(frozen=True)
class MemoryRecipe:
    people: int = 250
    images_per_person: int = 2
    checkpoints: int = 3
    epochs: int = 3
    people_per_batch: int = 4
    real_images_per_person: int = 16
    matched_blocks: int | None = None  # the backbone's last blocks; None matches every layer
    matching_weight: float = 0.01  # alpha in Eq. 11
    identity_weight: float = 1.0
    optimizer: Literal["sgd", "adam"] = "sgd"
    learning_rate: float = 0.002  # in standard deviations of a pixel
    start: Literal["kmeans", "mixed", "random", "kcenter"] = "kmeans"
    feature_weight: float = 0.0  # toward the mean embedding of the photographs that an image stands for
    jitter: bool = False  # shift and flip the images at each step, as replay will
    max_similarity: float | None = None  # the ceiling on SSIM to any photograph of the person
    dynamic: bool = False  # size the memory by how hard the site is
    masked: bool = True  # false, like 0 epochs, stores photographs; both are for the engine alone
    gate_width: float = 0.0  # above 0, matching smooths the derivative of a ResNet's ReLUs
    people_per_group: int = 1  # above 1, the images are drawn people in a group's colours

    def __post_init__(self) -> None:
        _within(self, "memory", people=(2, 10_000), images_per_person=(1, 16), checkpoints=(1, 8))
        _within(self, "memory", epochs=(0, 1000), people_per_batch=(1, 256), matched_blocks=(0, 64))
        _within(self, "memory", real_images_per_person=(1, 256), learning_rate=(1e-6, 100))
        _within(self, "memory", matching_weight=(0, 1000), identity_weight=(0, 1000))
        _within(self, "memory", people_per_group=(1, 100))
        _within(self, "memory", feature_weight=(0, 1000), gate_width=(0, 10), max_similarity=(0.1, 1))

    @property
    def is_of_people(self) -> bool:
        """Whether each image stands for one person. If not, it is a memory of nobody."""
        return self.people_per_group == 1


@dataclass(frozen=True)
class LinkRecipe:
    """For a site with tracks that nobody named."""

    rounds: int = 4  # how often training links the tracks, at most
    images_per_track: int = 2  # the crops of each track that one linking embeds

    def __post_init__(self) -> None:
        _within(self, "link", rounds=(1, 100), images_per_track=(1, 64))


@dataclass(frozen=True)
class Recipe:
    name: str
    seed: int = 0
    network: NetworkRecipe = field(default_factory=NetworkRecipe)
    train: TrainRecipe = field(default_factory=TrainRecipe)
    replay: ReplayRecipe = field(default_factory=ReplayRecipe)
    style: StyleRecipe = field(default_factory=StyleRecipe)
    memory: MemoryRecipe = field(default_factory=MemoryRecipe)
    dex: DexRecipe = field(default_factory=DexRecipe)
    link: LinkRecipe = field(default_factory=LinkRecipe)
    base: str | None = None  # the named recipe that a recipe file builds on, which later updates inherit

    def __post_init__(self) -> None:
        _within(self, "recipe", seed=(0, 2**31))

    @property
    def pretrained_names(self) -> list[str]:
        mobilenet = [MOBILENET.name] if self.style.pretrained else []
        return [self.network.backbone, self.style.perceptual_network, *mobilenet]


# Overrides such as `train.steps=500`. The services and the benchmarks each check the values' types.


def assign(fields: dict[str, Any], assignments: Iterable[str]) -> dict[str, Any]:
    """Changes a recipe's `fields`, and gives them back."""
    for assignment in assignments:
        path, equals, text = (part.strip() for part in assignment.partition("="))
        section, _, name = path.rpartition(".")
        target = fields.get(section) if section else fields
        if not equals or not isinstance(target, dict) or isinstance(target.get(name, {}), dict):
            raise RecipeError(f"{assignment!r} sets no field of a recipe. Write it like train.steps=500.")
        try:
            target[name] = text if isinstance(target[name], str) else json.loads(text)
        except (ValueError, RecursionError):
            raise RecipeError(f"{path} cannot be {text[:100]!r}. Write its value as JSON.") from None
    return fields
