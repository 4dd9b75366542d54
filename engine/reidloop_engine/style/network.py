"""AKPNet: it looks at an image and predicts the one convolution that restyles it."""

from functools import partial

import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional

from reidloop_engine.networks import tensor_file
from reidloop_engine.networks.layers import Normalize
from reidloop_engine.recipes.backbones import MOBILENET

KERNEL_VALUES = 3 * 3 * 3 * 3
BIASES = 3


def apply_kernels(images: torch.Tensor, predicted: torch.Tensor) -> torch.Tensor:
    """Filter each of [N, 3, H, W] with its own 3x3 convolution from [N, 84], as one grouped convolution."""
    count, _, height, width = images.shape
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate").reshape(
        1, 3 * count, height + 2, width + 2
    )
    kernels, biases = predicted.split([KERNEL_VALUES, BIASES], dim=1)
    filtered = functional.conv2d(padded, kernels.reshape(3 * count, 3, 3, 3), biases.flatten(), groups=count)
    return filtered.reshape(count, 3, height, width)


def _for_our_eps(name: str, tensor: torch.Tensor) -> torch.Tensor:
    """Our batch norms' eps is 100 times timm's, so they compute the same from inputs 10 times as large."""
    if name.endswith("running_var"):
        return 100 * tensor
    return 10 * tensor if name.endswith((".0.weight", "running_mean")) else tensor


class StyleModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.normalize = Normalize()
        # torchvision's momentum of 0.01 would leave the statistics far behind after a short training.
        norm = partial(nn.BatchNorm2d, eps=0.001, momentum=0.1)
        self.features = torchvision.models.mobilenet_v3_small(norm_layer=norm).features
        output = nn.Linear(288, KERNEL_VALUES + BIASES)
        self.head = nn.Sequential(nn.Linear(576, 288), nn.ReLU(), output)
        with torch.no_grad():  # start at the kernel that changes nothing
            output.weight.zero_()
            output.bias.zero_()
            nn.init.dirac_(output.bias[:KERNEL_VALUES].view(3, 3, 3, 3))

    def load_pretrained(self, tensors: tensor_file.Tensors) -> None:
        """MobileNetV3-Small in torchvision's names or in timm's, which list the same layers in one order."""
        features = tensor_file.section(tensors, "features.")
        if not features:
            with torch.device("meta"):
                timms = timm.create_model("mobilenetv3_small_100").state_dict()
            names = zip(self.features.state_dict(), timms, strict=False)  # timm's go on with the classifier
            features = {ours: _for_our_eps(ours, tensors[one]) for ours, one in names if one in tensors}
        tensor_file.load_strictly(self.features, features, MOBILENET.name)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Pixels from 0 to 1, in and out, like the batch that the result replaces. It is not clamped."""
        normalized = self.normalize(pixels)
        predicted = self.head(self.features(normalized).amax((2, 3)))
        return self.normalize.undo(apply_kernels(normalized, predicted))

    @torch.no_grad()
    def restyle(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.forward(pixels).clamp(0, 1)

    @classmethod
    def from_bytes(cls, data: bytes) -> "StyleModel":
        model = cls()
        tensor_file.load_strictly(model, tensor_file.parse("style model", data)[0], "the style model")
        return model.eval()

    def to_bytes(self) -> bytes:
        return tensor_file.dump("style model", self.state_dict())
