"""The one decoder that ingest, training and search share."""

import io

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from reidloop_engine.errors import ImageError

FORMATS = ("JPEG", "PNG", "BMP", "WEBP")
MIN_SIDE = 8
MAX_PIXELS = 25_000_000
MAX_BYTES = 32 * 2**20


def decode(data: bytes) -> Image.Image:
    """The upright RGB image, whatever its mode and EXIF rotation, without its comments and profiles."""
    if not data:
        raise ImageError("the file is empty")
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            _check_size(*image.size)
            upright = _turn_upright(image)
            if upright.mode == "I;16":  # a plain conversion would clip nearly every pixel to white
                upright = upright.point(lambda value: value / 257)
            return upright.convert("RGB")
    except UnidentifiedImageError:
        raise ImageError("not a JPEG, PNG, BMP or WebP image") from None
    except Image.DecompressionBombError:
        raise ImageError(f"more than the limit of {MAX_PIXELS:,} pixels") from None
    except ImageError:
        raise
    except Exception as error:  # Pillow's readers raise many kinds
        raise ImageError(f"the image is damaged ({error})") from None


def count_pixels(data: bytes) -> int:
    """How many `decode` would decode, from the header alone. So none of an image that it refuses at once."""
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            _check_size(*image.size)
            return image.width * image.height
    except Exception:
        return 0


def media_type(data: bytes) -> str:
    """Of an image that decodes."""
    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        return "image/jpeg" if image.format == "MPO" else Image.MIME[str(image.format)]


def _turn_upright(image: Image.Image) -> Image.Image:
    # exif_transpose writes the other tags back, and fails on a mistyped one, so it is shown this one alone.
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    bare = image.copy()
    bare.info = {}
    bare.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(bare, in_place=True)
    return bare


def _check_size(width: int, height: int) -> None:
    if min(width, height) < MIN_SIDE:
        raise ImageError(f"{width}x{height} pixels is below the minimum of {MIN_SIDE} a side")
    if width * height > MAX_PIXELS:
        raise ImageError(f"{width}x{height} is more than the limit of {MAX_PIXELS:,} pixels")


def encode_png(image: Image.Image) -> bytes:
    return _encode(image, "PNG")


def encode_jpeg(image: Image.Image) -> bytes:
    return _encode(image, "JPEG", quality=95, subsampling=0)


def _encode(image: Image.Image, format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()
