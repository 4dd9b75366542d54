"""How much a memory image looks like a photograph. Images are [N, 3, H, W], from 0 to 1."""

from functools import cache
from typing import NamedTuple

import torch
from torch.nn import functional
from torchvision.transforms.v2 import functional as transforms

from reidloop_engine import pixels
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.recipes.schema import Recipe

WINDOW = 7
C1, C2 = 0.01**2, 0.03**2
MOST_SHIFT = 0.05  # of the height, in any direction
SMOOTHING = 1 / 128  # the deviation of the blur that takes noise away, as a share of the height
SHORTLIST = 4
CHUNK = 64
CACHED_PIXELS = 100_000  # so that comparing them with an image stays in the processor's cache
SHADING_GRID = (16, 8)


def _grey(images: torch.Tensor) -> torch.Tensor:
    grey: torch.Tensor = transforms.rgb_to_grayscale(images)[:, 0]
    return grey


@cache
def _averaging(side: int, device: torch.device) -> torch.Tensor:
    band = torch.ones(side, side - min(WINDOW, side) + 1, device=device).tril().triu(1 - WINDOW)
    return band / band.sum(0)


def _window_means(maps: torch.Tensor) -> torch.Tensor:
    # As two matrix products, which is several times faster than pooling.
    down, across = (_averaging(side, maps.device) for side in maps.shape[-2:])
    return down.T @ (maps @ across)


class _Windows(NamedTuple):
    """What SSIM needs of one side alone. Each side has half of each constant."""

    maps: torch.Tensor
    mean: torch.Tensor
    light: torch.Tensor
    contrast: torch.Tensor

    @classmethod
    def of(cls, maps: torch.Tensor) -> "_Windows":
        mean = _window_means(maps)
        square = mean * mean
        return cls(maps, mean, square + C1 / 2, _window_means(maps * maps) - square + C2 / 2)

    def ssim(self, other: "_Windows") -> torch.Tensor:
        product = self.mean * other.mean
        structure = (_window_means(self.maps * other.maps) - product).add_(C2 / 2)
        scale = (self.light + other.light).mul_(self.contrast + other.contrast)
        return 4 * structure.mul_(product.add_(C1 / 2)).div_(scale).mean((-2, -1))


def ssim(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Wang et al. (2004) in uniform windows, over the last two dimensions of grey maps, which broadcast."""
    return _Windows.of(a).ssim(_Windows.of(b))


def ssim_table(images: torch.Tensor, photographs: torch.Tensor) -> torch.Tensor:
    """[images, photographs], each pair as it is or mirrored, whichever is more alike."""
    ours = [_Windows.of(torch.stack([one, one.flip(-1)])[:, None]) for one in _grey(images)]
    at_once = CHUNK if images.is_cuda else max(1, CACHED_PIXELS // images.shape[-2:].numel())
    chunks = (_Windows.of(_grey(some)) for some in photographs.split(at_once))
    return torch.cat([torch.stack([one.ssim(chunk).amax(0) for one in ours]) for chunk in chunks], dim=1)


def likeness(images: torch.Tensor, photographs: torch.Tensor) -> torch.Tensor:
    """For each image, its highest SSIM to any photograph, once the cheap disguises of a copy are undone.

    Those are mirroring, a small shift, added noise, and another contrast or brightness.
    """
    scores = [ssim_table(images, photographs).amax(1)]
    for chunk in photographs.split(CHUNK):
        grey = _grey(chunk)
        scores.append(_aligned_ssim(_grey(images), torch.cat([grey, grey.flip(-1)])))
    return torch.stack(scores).amax(0)


def likeness_to_nearest(images: torch.Tensor, photographs: torch.Tensor) -> torch.Tensor:
    """Of 8-bit images, each against the few photographs whose light and shade are most like its own."""

    def shading(some: torch.Tensor) -> torch.Tensor:
        grids = functional.adaptive_avg_pool2d(_grey(some).float(), SHADING_GRID).flatten(1)
        return functional.normalize(grids - grids.mean(1, keepdim=True))

    agreement = (torch.stack([shading(images), shading(images.flip(-1))]) @ shading(photographs).T).amax(0)
    nearest = agreement.topk(min(SHORTLIST, len(photographs))).indices
    pairs = zip(images, nearest, strict=True)
    return torch.cat([likeness(image[None] / 255, photographs[rows] / 255) for image, rows in pairs])


def likeness_to_person(images: torch.Tensor, site: ImageSet, person: str, recipe: Recipe) -> torch.Tensor:
    """Against all of the person's photographs. They are masked like the images, so a blur earns no credit."""
    own = site.by_person[person]
    chunks = (
        pixels.load(site, own[at : at + CHUNK], recipe.network, recipe.memory.masked)
        for at in range(0, len(own), CHUNK)
    )
    return torch.stack([likeness(images, chunk.to(images) / 255) for chunk in chunks]).amax(0)


def smooth(maps: torch.Tensor, scale: float = 1) -> torch.Tensor:
    deviation = max(0.6, SMOOTHING * maps.shape[-2]) * scale
    reach = min(round(2 * deviation), min(maps.shape[-2:]) - 1)
    down, across = (_blurring(side, reach, deviation, maps.device) for side in maps.shape[-2:])
    return down.T @ (maps @ across)


@cache
def _blurring(side: int, reach: int, deviation: float, device: torch.device) -> torch.Tensor:
    """Blurs rows as a matrix product, which is several times faster than a convolution."""
    rows = torch.eye(side, device=device)[None]
    blurred: torch.Tensor = transforms.gaussian_blur(rows, [2 * reach + 1, 1], [deviation] * 2)[0]
    return blurred


def _aligned_ssim(images: torch.Tensor, photographs: torch.Tensor) -> torch.Tensor:
    """The middle of each image against the windows of the photographs whose detail correlates best."""
    height, width = images.shape[1:]
    margin = max(1, min(round(MOST_SHIFT * height), width // 4))
    offsets = 2 * margin + 1
    middle = (slice(None), slice(margin, height - margin), slice(margin, width - margin))
    smooth_images, smooth_photographs = smooth(images), smooth(photographs)
    ours, theirs = (
        torch.fft.rfft2(functional.normalize(detail, dim=(1, 2)), s=(height, width))  # type: ignore[arg-type]
        for detail in (
            (smooth_images - smooth(images, 3))[middle],
            smooth_photographs - smooth(photographs, 3),
        )
    )
    correlations = torch.fft.irfft2(ours.conj()[:, None] * theirs, s=(height, width))[..., :offsets, :offsets]
    peaks, places = correlations.flatten(2).max(2)
    rows = peaks.topk(min(SHORTLIST, len(photographs))).indices
    place = places.gather(1, rows)

    def windows(maps: torch.Tensor) -> torch.Tensor:
        every = maps.unfold(1, height - 2 * margin, 1).unfold(2, width - 2 * margin, 1)
        return every[rows, place // offsets, place % offsets]

    plain = ssim(images[middle][:, None], windows(photographs))
    target = windows(smooth_photographs)
    restored = ssim(_with_contrast_of(target, smooth_images[middle][:, None]), target)
    return torch.maximum(plain, restored).amax(1)


def _with_contrast_of(target: torch.Tensor, maps: torch.Tensor) -> torch.Tensor:
    (wanted_std, wanted_mean), (std, mean) = (
        torch.std_mean(m, (-2, -1), keepdim=True) for m in (target, maps)
    )
    return (maps - mean) * wanted_std / std.clamp(min=1e-4) + wanted_mean
