"""Face masking (Pr2R, section IV-A). No detector looks for faces, so it goes by where a head can be."""

from PIL import Image, ImageFilter

Box = tuple[float, float, float, float]  # left, top, right and bottom

HEAD = (0.2, 0.0, 0.8, 0.2)  # as shares of an upright crop that is centred on a whole person
WHOLE_SHAPES = (1.75, 4.0)  # height over width; a crop outside these is cut off
BAND_OF_HEIGHT = 0.25
BAND_OF_WIDTH = 0.5  # where the legs are cut off, only the width tells how large the head is
BLUR_SHARE = 0.16  # of the rectangle's longer side, so that a large crop is hidden as well as a small one


def mask_face(image: Image.Image, *, tracked: bool = False) -> Image.Image:
    """Blur the top of a crop. A tracker's boxes are often off-centre or cut off, so theirs lose more."""
    return blur(image, head_region(image.size, tracked=tracked))


def head_region(size: tuple[float, float], *, tracked: bool) -> Box:
    width, height = size
    if tracked or not WHOLE_SHAPES[0] <= height / width <= WHOLE_SHAPES[1]:
        return 0, 0, width, min(height, max(BAND_OF_HEIGHT * height, BAND_OF_WIDTH * width))
    return head_rectangle(size)


def head_rectangle(size: tuple[float, float]) -> Box:
    left, top, right, bottom = (share * side for share, side in zip(HEAD, size * 2, strict=True))
    return left, top, right, bottom


def blur(image: Image.Image, region: Box) -> Image.Image:
    left, top, right, bottom = map(round, region)
    part = image.crop((left, top, right, bottom))
    masked = image.copy()
    masked.paste(part.filter(ImageFilter.GaussianBlur(BLUR_SHARE * max(part.size))), (left, top))
    return masked
