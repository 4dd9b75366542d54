"""Random crop, flip and erasing, for a whole batch on its device."""

import numpy as np
import torch
from torch.nn import functional

from reidloop_engine.runtime import to_device

CROP_MARGIN = 0.04  # of the height: 10 pixels at 256
ERASED_AREA = (0.02, 0.3)
ERASED_ASPECT = (0.3, 3.3)


def augment(pixels: torch.Tensor, erase_probability: float, random: np.random.Generator) -> torch.Tensor:
    return erase(crop_and_flip(pixels, random), erase_probability, random)


def crop_and_flip(pixels: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    count, _, height, width = pixels.shape
    margin = max(1, round(CROP_MARGIN * height))
    rows = np.arange(height) + random.integers(2 * margin + 1, size=(count, 1))
    columns = np.arange(width) + random.integers(2 * margin + 1, size=(count, 1))
    columns = np.where(random.random((count, 1)) < 0.5, columns[:, ::-1], columns)
    indices = (np.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :])
    padded = functional.pad(pixels, (margin,) * 4, mode="replicate").permute(0, 2, 3, 1)
    return padded[tuple(to_device(index, pixels.device) for index in indices)].permute(0, 3, 1, 2)


def erase(pixels: torch.Tensor, probability: float, random: np.random.Generator) -> torch.Tensor:
    count, _, height, width = pixels.shape
    area = (
        random.uniform(*ERASED_AREA, (count, 1)) * height * width * (random.random((count, 1)) < probability)
    )
    aspect = np.exp(random.uniform(np.log(ERASED_ASPECT[0]), np.log(ERASED_ASPECT[1]), (count, 1)))

    def span(length: int, wanted: np.ndarray) -> torch.Tensor:
        size = np.minimum(wanted, length)
        offsets = np.arange(length) - random.random((count, 1)) * (length - size)
        return to_device((offsets >= 0) & (offsets < size), pixels.device)

    rows, columns = span(height, np.sqrt(area * aspect)), span(width, np.sqrt(area / aspect))
    return pixels.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0.45)
