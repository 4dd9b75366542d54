"""Things that happen to a camera, as functions of one of its RGB crops. Each keeps the crop's size."""

import io
import zlib
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

Change = Callable[[Image.Image], Image.Image]


def tilt(image: Image.Image, degrees: float = 15) -> Image.Image:
    """The corners are filled with a mirror image, since a knocked camera shows no black wedges."""
    margin = max(image.size) // 2
    padded = np.pad(np.asarray(image), ((margin, margin), (margin, margin), (0, 0)), "symmetric")
    return ImageOps.crop(Image.fromarray(padded).rotate(degrees, Image.Resampling.BICUBIC), margin)


def crop(image: Image.Image, kept: float = 0.65) -> Image.Image:
    """The frame now ends above people's feet."""
    return image.resize(image.size, Image.Resampling.BICUBIC, (0, 0, image.width, kept * image.height))


def darken(image: Image.Image, brightness: float = 0.35) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(brightness)


def blur(image: Image.Image, share_of_height: float = 0.02) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(share_of_height * image.height))


def colour_cast(image: Image.Image, gains: tuple[float, float, float] = (1.25, 1.0, 0.6)) -> Image.Image:
    return _from_levels(np.asarray(image) * np.array(gains))


def grey(image: Image.Image) -> Image.Image:
    return image.convert("L").convert("RGB")


def low_resolution(image: Image.Image, height: int = 24) -> Image.Image:
    small = image.resize((max(1, height * image.width // image.height), height), Image.Resampling.BOX)
    return small.resize(image.size, Image.Resampling.BILINEAR)


def occlude(image: Image.Image, hidden: float = 0.4) -> Image.Image:
    """A counter now stands in front of people's legs."""
    covered = image.copy()
    covered.paste((110, 90, 70), (0, round((1 - hidden) * image.height), *image.size))
    return covered


def overexpose(image: Image.Image, brightness: float = 2.2) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(brightness)


def haze(image: Image.Image, share: float = 0.6) -> Image.Image:
    """The lens is dirty or misted."""
    return Image.blend(image, Image.new("RGB", image.size, (190, 190, 185)), share)


def noise(image: Image.Image, spread: float = 25) -> Image.Image:
    """The grain follows from the pixels, so an image always gets the same."""
    levels = np.asarray(image)
    return _from_levels(np.random.default_rng(zlib.crc32(image.tobytes())).normal(levels, spread))


def compress(image: Image.Image, quality: int = 5) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer).convert("RGB")


def night(image: Image.Image) -> Image.Image:
    """The camera has switched to infrared."""
    return grey(noise(darken(image, 0.6), 8))


def knock(image: Image.Image) -> Image.Image:
    """Tilted, cropped and darkened, each less than when it comes alone."""
    return darken(crop(tilt(image, 12), 0.75), 0.5)


def _from_levels(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))


# Choose constants on the first kinds only, so that the others show what happens with an unforeseen change.
TUNED_ON: dict[str, Change] = {
    change.__name__: change for change in (knock, tilt, crop, darken, blur, colour_cast)
}
NEVER_TUNED_ON: dict[str, Change] = {
    change.__name__: change for change in (grey, low_resolution, occlude, overexpose, haze, noise, compress)
}
CHANGES = TUNED_ON | NEVER_TUNED_ON
