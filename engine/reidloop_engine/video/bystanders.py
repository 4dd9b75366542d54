"""Other people's heads in a crop. Only the frame tells where they are, so they are blurred as it is cut."""

from collections.abc import Iterator, Sequence

from PIL import Image

from reidloop_engine.data.masking import HEAD, Box, blur, head_region
from reidloop_engine.video.boxes import Floats


def other_heads(crop: Floats, others: Sequence[Floats]) -> Iterator[Box]:
    """In the crop's pixels, below the band at its top, which is masked wherever the crop is kept."""
    width, height = (crop[2:] - crop[:2]).tolist()
    band = head_region((width, height), tracked=True)[3]
    for other in others:
        left, top, right, bottom = (other - crop[[0, 1, 0, 1]]).tolist()
        chin = top + HEAD[3] * (bottom - top)
        left, top, right, bottom = max(left, 0), max(top, band), min(right, width), min(chin, height)
        if min(right - left, bottom - top) > 1:
            yield left, top, right, bottom


def hide_other_heads(picture: Image.Image, crop: Floats, others: Sequence[Floats]) -> Image.Image:
    """`picture` is the box `crop` of a frame, at any scale."""
    scale = picture.height / float(crop[3] - crop[1])
    for left, top, right, bottom in other_heads(crop, others):
        picture = blur(picture, (scale * left, scale * top, scale * right, scale * bottom))
    return picture
