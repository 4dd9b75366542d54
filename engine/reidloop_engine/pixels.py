"""Between encoded images and tensors."""

from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import decode, encode_png, resized
from reidloop_engine.data.masking import mask_face
from reidloop_engine.recipes.schema import NetworkRecipe


def stack(images: Iterable[Image.Image], size: NetworkRecipe) -> torch.Tensor:
    """[N, 3, H, W] in 8 bits."""
    return torch.from_numpy(np.concatenate([resized(image, size) for image in images])).permute(0, 3, 1, 2)


def read(images: ImageSet, index: int, masked: bool = False) -> Image.Image:
    image = decode(images.read(index))
    return mask_face(image, tracked=bool(images.tracks and images.tracks[index])) if masked else image


def load(images: ImageSet, indices: Iterable[int], size: NetworkRecipe, masked: bool = False) -> torch.Tensor:
    return stack((read(images, index, masked) for index in indices), size)


def quantize(pixels: torch.Tensor) -> torch.Tensor:
    return (pixels.detach().clamp(0, 1) * 255).round().to("cpu", torch.uint8)


def to_png(image: torch.Tensor) -> bytes:
    return encode_png(Image.fromarray(image.permute(1, 2, 0).numpy()))
