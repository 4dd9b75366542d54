"""Face masking (Pr2R, section IV-A)."""

from PIL import Image, ImageFilter

HEAD = (0.2, 0.0, 0.8, 0.2)  # left, top, right and bottom, as shares of an upright crop
BLUR_SHARE = 0.16  # of the rectangle's longer side, so that a large crop is hidden as well as a small one


def mask_face(image: Image.Image) -> Image.Image:
    """Blur a fixed head rectangle. No detector runs, so a face elsewhere in the crop stays sharp."""
    left, top, right, bottom = (round(share * side) for share, side in zip(HEAD, image.size * 2, strict=True))
    head = image.crop((left, top, right, bottom))
    masked = image.copy()
    masked.paste(head.filter(ImageFilter.GaussianBlur(BLUR_SHARE * max(head.size))), (left, top))
    return masked
