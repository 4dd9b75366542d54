"""Labelled images and their tracks, which are read one at a time and stored as a pack."""

import json
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, Literal, NamedTuple, TypeVar

from reidloop_engine.errors import DataError

Split = Literal["train", "query", "gallery"]
T = TypeVar("T")
PACK_FORMAT = 2  # a pack without tracks is still written in format 1
OTHER_SPACES = "[\u00a0\u2000-\u200a\u202f\u205f\u3000]"
INVISIBLE = "[\u200b\u2060\ufeff]"


def clean_id(text: str) -> str:
    """One spelling for ids that look the same: plain spaces and none at the ends, and composed accents."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", re.sub(OTHER_SPACES, " ", re.sub(INVISIBLE, "", text)))
    return text.strip()


# A track: one person's passage through one camera, as a tracker saw it.


class Track(NamedTuple):
    """Its id means something only in its own camera, recording and upload."""

    camera: str
    track_id: str
    recording: str = ""  # one video, or one run of the tracker
    first_frame: int | None = None  # of the whole passage, of which only some crops may be kept
    last_frame: int | None = None

    @property
    def key(self) -> str:
        """A name that is unique in the upload, such as `gate/7` or `gate/monday/7`."""
        parts = [self.camera, *filter(None, [self.recording]), self.track_id]
        return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)

    @property
    def span(self) -> range:
        """Its frames, or none where they are not known."""
        if self.first_frame is None or self.last_frame is None:
            return range(0)
        return range(self.first_frame, self.last_frame + 1)

    def is_beside(self, other: "Track") -> bool:
        """Whether the two share a frame, and so are two people."""
        if self == other or (self.camera, self.recording) != (other.camera, other.recording):
            return False
        return max(self.span.start, other.span.start) < min(self.span.stop, other.span.stop)


class Label(NamedTuple):
    person_id: str  # empty for a distractor, and in a track that nobody named
    camera: str = ""
    split: Split = "train"


@dataclass(frozen=True)
class ImageSet:
    labels: Sequence[Label]
    read: Callable[[int], bytes]
    paths: Sequence[str] = ()  # in the upload; only ingest's training sets have them
    tracks: Sequence[Track | None] = ()  # each image's; empty where no image has one
    frames: Sequence[int | None] = ()  # each image's frame in its recording; empty where `tracks` is

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def by_person(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, label in enumerate(self.labels):
            if label.person_id:
                indices[label.person_id].append(index)
        return dict(sorted(indices.items()))

    @cached_property
    def by_track(self) -> dict[Track, list[int]]:
        """Each track's images, in the order of their frames."""
        indices = defaultdict(list)
        for index, track in enumerate(self.tracks):
            if track:
                indices[track].append(index)
        return {
            track: sorted(indices[track], key=lambda index: self.frame(index) or 0)
            for track in sorted(indices, key=lambda track: track.key)
        }

    def frame(self, index: int) -> int | None:
        return self.frames[index] if self.frames else None

    @property
    def is_held_out_tracks(self) -> bool:
        """Of an evaluation set: it has tracks in place of person ids, so it gives a label-free score."""
        return bool(self.by_track) and not self.by_person

    def only(self, people: Container[str]) -> "ImageSet":
        return self.at([index for index, label in enumerate(self.labels) if label.person_id in people])

    def at(self, indices: Sequence[int]) -> "ImageSet":
        def picked(values: Sequence[T]) -> Sequence[T]:
            return [values[index] for index in indices] if values else ()

        return ImageSet(
            [self.labels[index] for index in indices],
            lambda index: self.read(indices[index]),
            picked(self.paths),
            picked(self.tracks),
            picked(self.frames),
        )


def write_pack(images: ImageSet, file: IO[bytes]) -> None:
    index: dict[str, Any] = {"format": 1, "labels": images.labels}
    if images.paths:
        index["paths"] = images.paths
    if images.by_track:
        numbers = {track: number for number, track in enumerate(images.by_track)}
        index |= {
            "format": PACK_FORMAT,
            "tracks": list(numbers),
            "track_numbers": [track and numbers[track] for track in images.tracks],
            "frames": images.frames,
        }
    with zipfile.ZipFile(file, "w") as pack:
        pack.writestr("index.json", json.dumps(index))
        for number in range(len(images)):
            pack.writestr(str(number), images.read(number))


def read_pack(file: IO[bytes]) -> ImageSet:
    """The file must stay open while the set is in use."""
    pack = zipfile.ZipFile(file)
    index = json.loads(pack.read("index.json"))
    if index["format"] > PACK_FORMAT:
        raise DataError(f"This image pack has format {index['format']}. Upgrade reidloop to read it.")
    tracks = [Track(*track) for track in index.get("tracks", ())]
    return ImageSet(
        [Label(clean_id(person), *rest) for person, *rest in index["labels"]],  # 0.1 kept ids as typed
        lambda number: pack.read(str(number)),
        index.get("paths", ()),
        tuple(None if number is None else tracks[number] for number in index.get("track_numbers", ())),
        index.get("frames", ()),
    )


def pack_checksums(file: IO[bytes]) -> list[int]:
    """Of its labels and each image. Unlike the file's bytes, they do not depend on when it was written."""
    return [member.CRC for member in zipfile.ZipFile(file).infolist()]
