"""Labelled images that are read one at a time, and their stored form, a pack."""

import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Literal, NamedTuple

from reidloop_engine.errors import DataError

Split = Literal["train", "query", "gallery"]
PACK_FORMAT = 1


class Label(NamedTuple):
    person_id: str  # empty for a distractor
    camera: str = ""
    split: Split = "train"


@dataclass(frozen=True)
class ImageSet:
    labels: Sequence[Label]
    read: Callable[[int], bytes]

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def by_person(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, label in enumerate(self.labels):
            if label.person_id:
                indices[label.person_id].append(index)
        return dict(sorted(indices.items()))

    def only(self, people: Container[str]) -> "ImageSet":
        return self.at([index for index, label in enumerate(self.labels) if label.person_id in people])

    def at(self, indices: Sequence[int]) -> "ImageSet":
        return ImageSet([self.labels[index] for index in indices], lambda index: self.read(indices[index]))


def write_pack(images: ImageSet, file: IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w") as pack:
        pack.writestr("index.json", json.dumps({"format": PACK_FORMAT, "labels": images.labels}))
        for index in range(len(images)):
            pack.writestr(str(index), images.read(index))


def read_pack(file: IO[bytes]) -> ImageSet:
    """The file must stay open while the set is in use."""
    pack = zipfile.ZipFile(file)
    index = json.loads(pack.read("index.json"))
    if index["format"] > PACK_FORMAT:
        raise DataError(f"This image pack has format {index['format']}. Upgrade reidloop to read it.")
    return ImageSet([Label(*label) for label in index["labels"]], lambda number: pack.read(str(number)))
