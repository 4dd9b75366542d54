"""The pretrained networks that a recipe can name. A new backbone is one more record in `BACKBONES`."""

from dataclasses import dataclass, replace

from reidloop_engine.errors import RecipeError

Colour = tuple[float, float, float]
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET_TERMS = "Trained on ImageNet, whose terms allow non-commercial research only."
BROUGHT_TERMS = f"{IMAGENET_TERMS} A checkpoint that was brought also has the terms of its own training data."


@dataclass(frozen=True, kw_only=True)
class Weights:
    name: str  # in recipes and in the pretrained folder
    source: str | None = None  # on the model hub, where that is another name
    revision: str  # the hub's commit
    licence: str | None  # an SPDX name
    terms: str | None = None  # what else may bind those who use them

    @property
    def repository(self) -> str:
        return self.source or self.name


@dataclass(frozen=True, kw_only=True)
class Backbone(Weights):
    architecture: str  # timm's name for a ResNet or a vision transformer
    blocks: int
    dimension: int
    patch: int | None = None  # a transformer's, in pixels: an image's sides are multiples of it
    mean: Colour = IMAGENET_MEAN
    std: Colour = IMAGENET_STD
    # How a ResNet ends and begins, which other toolkits decide otherwise.
    last_stride: int = 1
    gem: bool = True  # or else the plain mean of its last maps
    padded_pooling: bool = True  # in its stem


_RESNET50 = Backbone(
    name="torchvision/resnet50",
    source="timm/resnet50.tv_in1k",
    revision="78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    licence=None,
    terms=IMAGENET_TERMS,
    architecture="resnet50",
    blocks=16,
    dimension=2048,
)
BACKBONES = (
    Backbone(
        name="facebook/dinov2-small",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        licence="Apache-2.0",
        architecture="vit_small_patch14_dinov2",
        blocks=12,
        dimension=384,
        patch=14,
    ),
    Backbone(
        name="facebook/dinov2-base",
        revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        licence="Apache-2.0",
        architecture="vit_base_patch14_dinov2",
        blocks=12,
        dimension=768,
        patch=14,
    ),
    Backbone(
        name="timm/resnet18.a1_in1k",
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        licence="Apache-2.0",
        terms=IMAGENET_TERMS,
        architecture="resnet18",
        blocks=8,
        dimension=512,
    ),
    Backbone(
        name="timm/resnet18.tv_in1k",
        revision="bbd144b3e5565108aad885f145491d11bc6ce807",
        licence="BSD-3-Clause",
        terms=IMAGENET_TERMS,
        architecture="resnet18",
        blocks=8,
        dimension=512,
    ),
    Backbone(
        name="timm/resnet50.a1_in1k",
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        licence="Apache-2.0",
        terms=IMAGENET_TERMS,
        architecture="resnet50",
        blocks=16,
        dimension=2048,
    ),
    _RESNET50,
    # The networks of checkpoints that users bring. Both toolkits start from torchvision's weights.
    replace(_RESNET50, name="torchreid/resnet50", terms=BROUGHT_TERMS, gem=False, last_stride=2),
    replace(_RESNET50, name="fast-reid/resnet50", terms=BROUGHT_TERMS, gem=False, padded_pooling=False),
)

# The style model starts from the first, and its loss can look through the second.
MOBILENET = Weights(
    name="torchvision/mobilenet_v3_small",
    source="timm/mobilenetv3_small_100.lamb_in1k",  # the same network, from timm's own training
    revision="76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    licence="Apache-2.0",
    terms=IMAGENET_TERMS,
)
VGG = Weights(
    name="torchvision/vgg16",
    source="timm/vgg16.tv_in1k",
    revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    licence=None,
    terms=IMAGENET_TERMS,
)
PRETRAINED = (*BACKBONES, MOBILENET, VGG)


def backbone_named(name: str) -> Backbone:
    for backbone in BACKBONES:
        if backbone.name == name:
            return backbone
    names = ", ".join(backbone.name for backbone in BACKBONES)
    raise RecipeError(f"network.backbone cannot be {name[:100]!r}. Choose one of: {names}.")
