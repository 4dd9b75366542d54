"""A recording's frames, from a video or from numbered images."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from PIL.Image import Image

from reidloop_engine.data import images
from reidloop_engine.data.sources import File, Files
from reidloop_engine.errors import DataError, ImageError

MAX_NUMBER_IN_NAME = 10**8  # a larger one is a time of day


@dataclass
class Frame:
    number: int  # from 1, as in MOT files
    seconds: float  # as the file states it, which may be wrong; 0 where it states none
    share: float  # of the recording, up to here
    load: Callable[[], Image]

    @cached_property
    def picture(self) -> Image:
        """Upright, in RGB. Most frames are never asked for it."""
        return self.load()


def image_frames(files: Files, paths: Sequence[str]) -> Iterator[Frame]:
    """An image that does not decode raises ImageError when its picture is asked for."""
    for done, (number, path) in enumerate(_numbered(paths), 1):
        yield Frame(number, 0.0, done / len(paths), partial(_decode, files[path], path))


def _numbered(paths: Sequence[str]) -> list[tuple[int, str]]:
    """By the number that ends each name, so that a missing image shifts no other. Or else in order."""
    digits = {path: [int(run) for run in re.findall(r"[0-9]+", posixpath.basename(path))] for path in paths}
    ordered = sorted(paths, key=lambda path: (digits[path], path))
    numbers = [digits[path][-1] for path in ordered if digits[path]]
    if len(numbers) < len(paths) or numbers != sorted(set(numbers)) or numbers[-1] > MAX_NUMBER_IN_NAME:
        return list(enumerate(ordered, 1))
    return [(number + (numbers[0] == 0), path) for number, path in zip(numbers, ordered, strict=True)]


def _decode(file: File, path: str) -> Image:
    try:
        return images.decode(file.read(images.MAX_BYTES))
    except DataError as fault:
        raise ImageError(f"{path}: {fault}") from None
