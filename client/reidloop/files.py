"""Files as callers name them, and as requests carry them."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

Location = str | PathLike[str]
Image = Location | bytes


def as_parts(field: str, images: Image | Sequence[Image]) -> list[tuple[str, tuple[str, bytes]]]:
    return [
        (
            field,
            ("image", image) if isinstance(image, bytes) else (Path(image).name, Path(image).read_bytes()),
        )
        for image in ([images] if isinstance(images, str | bytes | PathLike) else images)
    ]
