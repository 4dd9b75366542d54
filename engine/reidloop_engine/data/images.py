"""The one decoder that ingest, training and search share."""

import io
import math
import re
from collections.abc import Iterator
from typing import cast

import numpy as np
import numpy.typing as npt
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from reidloop_engine.errors import ImageError
from reidloop_engine.recipes.schema import NetworkRecipe

Pixels = npt.NDArray[np.uint8]  # [N, H, W, 3], RGB

FORMATS = ("JPEG", "PNG", "BMP", "WEBP")
MIN_SIDE = 8
MAX_PIXELS = 25_000_000
MAX_BYTES = 32 * 2**20
MAX_PHOTO_PIXELS, MAX_PHOTO_BYTES = 80_000_000, 2 * MAX_BYTES  # of an image that is scaled as it is decoded
BACKGROUND = (128, 128, 128)  # behind transparent pixels

JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # the others begin no segment, or lie inside a scan
JFIF, EXIF, ADOBE, SCAN = 0xE0, 0xE1, 0xEE, 0xDA  # from JFIF on, all markers are of metadata
PNG_SIGNATURE, PNG_PIXEL_CHUNKS = b"\x89PNG\r\n\x1a\n", {b"IHDR", b"IDAT", b"IEND"}


def decode(data: bytes) -> Image.Image:
    """The upright RGB image as a viewer shows it, whatever its mode, without its comments and profiles."""
    return decode_photo(data, limit=MAX_PIXELS)[0]


def decode_photo(
    data: bytes, most_pixels: int = MAX_PIXELS, limit: int = MAX_PHOTO_PIXELS
) -> tuple[Image.Image, tuple[int, int]]:
    """Decodes it, scaled down to about `most_pixels` or fewer, and gives its upright size before that."""
    if not data:
        raise ImageError("the file is empty")
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            _check_size(*image.size, limit)
            stored = image.size
            if (factor := _shrinking(stored, most_pixels)) > 1:  # A JPEG then never takes its full memory.
                image.draft(None, (max(1, image.width // factor), max(1, image.height // factor)))
            orientation = _orientation(image)
            upright = _turn_upright(_opaque(image), orientation)
            if upright.mode == "I;16":  # a plain conversion would clip nearly every pixel to white
                upright = upright.point(lambda value: value / 257)
            picture, factor = upright.convert("RGB"), _shrinking(upright.size, most_pixels)
            return picture.reduce(factor) if factor > 1 else picture, _upright_size(stored, orientation)
    except UnidentifiedImageError:
        raise ImageError("not a JPEG, PNG, BMP or WebP image") from None
    except Image.DecompressionBombError:
        raise ImageError(f"more than the limit of {limit:,} pixels") from None
    except ImageError:
        raise
    except Exception as error:  # Pillow's readers raise many kinds
        raise ImageError(f"the image is damaged ({error})") from None


def flatten(image: Image.Image, *, alpha_may_be_padding: bool = False) -> Image.Image:
    """A plain conversion to RGB would show what lies under transparent pixels, as an erased face does.

    In a bitmap or a video, an alpha channel that is zero throughout only fills up four bytes.
    """
    layer = image.convert("RGBA")
    if alpha_may_be_padding and layer.getchannel("A").getbbox() is None:
        return layer.convert("RGB")
    flat = Image.new("RGB", image.size, BACKGROUND)
    flat.paste(layer, mask=layer)
    return flat


def visible_only(data: bytes) -> bytes:
    """A file that decodes to the same pixels, and holds nothing else.

    An image can also hold transparent pixels, a thumbnail from before it was cropped, further frames, the
    place where it was taken, and the rest of a file that it overwrote.
    """
    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        if image.format in ("JPEG", "MPO"):  # encoding it again would change its pixels
            return b"".join(_jpeg_pixel_segments(data, _orientation(image)))
        if image.format == "PNG" and not image.has_transparency_data and _has_pixel_chunks_alone(data):
            return data
    return encode_png(decode(data))


def _jpeg_pixel_segments(data: bytes, orientation: object) -> Iterator[bytes]:
    yield JPEG_START
    if orientation in range(2, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = int(cast(float, orientation))
        yield _jpeg_segment(EXIF, exif.tobytes())
    found = JPEG_MARKER.search(data)
    while found and found[0] != JPEG_END:
        marker, start = found[0][1], found.end()
        end = start + int.from_bytes(data[start : start + 2])
        body, found = data[start + 2 : end], JPEG_MARKER.search(data, end)
        if marker < JFIF:
            yield _jpeg_segment(marker, body)
            if marker == SCAN:
                yield data[end : found.start() if found else None]
        elif marker == JFIF and body.startswith(b"JFIF\0"):  # these two say how the colours are coded
            yield _jpeg_segment(marker, body[:12] + bytes(2))  # with a thumbnail of no pixels
        elif marker == ADOBE and body.startswith(b"Adobe"):
            yield _jpeg_segment(marker, body[:12])
    yield JPEG_END


def _jpeg_segment(marker: int, body: bytes) -> bytes:
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body


def _has_pixel_chunks_alone(png: bytes) -> bool:
    at = len(PNG_SIGNATURE)
    while (kind := png[at + 4 : at + 8]) in PNG_PIXEL_CHUNKS:
        at += 12 + int.from_bytes(png[at : at + 4])  # its length, kind and checksum take four bytes each
        if kind == b"IEND":
            return at == len(png)
    return False


def count_pixels(data: bytes) -> int:
    """How many `decode_photo` would decode. So none of an image that it refuses at once."""
    return math.prod(photo_size(data) or [0])


def photo_size(data: bytes) -> tuple[int, int] | None:
    """Reads the upright width and height from the header, unless `decode_photo` would refuse that."""
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            _check_size(*image.size, MAX_PHOTO_PIXELS)
            exif = Image.Image.getexif(image)  # A PNG's own method would decode it.
            return _upright_size(image.size, exif.get(ExifTags.Base.Orientation))
    except Exception:
        return None


def media_type(data: bytes) -> str:
    """Of an image that decodes."""
    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        return "image/jpeg" if image.format == "MPO" else Image.MIME[str(image.format)]


def _opaque(image: Image.Image) -> Image.Image:
    """A copy, without the file's metadata."""
    image.load()
    if image.has_transparency_data and image.mode != "I;16":  # which can hide no more than one grey
        bare = flatten(image, alpha_may_be_padding=image.format == "BMP")
    else:
        bare = image.copy()
    bare.info = {}
    return bare


def _turn_upright(bare: Image.Image, orientation: object) -> Image.Image:
    # exif_transpose writes the other tags back, and fails on a mistyped one, so it is shown this one alone.
    bare.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(bare, in_place=True)
    return bare


def _orientation(image: Image.Image) -> object:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _upright_size(stored: tuple[int, int], orientation: object) -> tuple[int, int]:
    return (stored[1], stored[0]) if orientation in range(5, 9) else stored


def _shrinking(size: tuple[int, int], most_pixels: int) -> int:
    return math.ceil(math.sqrt(size[0] * size[1] / most_pixels))


def _check_size(width: int, height: int, limit: int) -> None:
    if min(width, height) < MIN_SIDE:
        raise ImageError(f"{width}x{height} pixels is below the minimum of {MIN_SIDE} a side")
    if width * height > limit:
        raise ImageError(f"{width}x{height} is more than the limit of {limit:,} pixels")


def resized(image: Image.Image, size: NetworkRecipe) -> Pixels:
    """A batch of one."""
    return np.array(image.resize((size.width, size.height), Image.Resampling.BICUBIC))[None]


def encode_png(image: Image.Image) -> bytes:
    return _encode(image, "PNG")


def encode_jpeg(image: Image.Image) -> bytes:
    return _encode(image, "JPEG", quality=95, subsampling=0)


def _encode(image: Image.Image, format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()
