"""Finding an upload's recordings: videos, folders of frames, and MOTChallenge sequences."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from reidloop_engine.data.archives import File, Files, normal_path, open_source
from reidloop_engine.data.layouts import OF_FOOTAGE, check_reading, list_images
from reidloop_engine.data.listing import Listing, is_image, is_video
from reidloop_engine.data.manifest import find_manifest
from reidloop_engine.errors import DataError
from reidloop_engine.video.mot_file import is_mot

SEQUENCE_FILES = ("gt/gt.txt", "det/det.txt")  # the first that is there is used
MAX_INFO_BYTES = 2**16
# What tells one camera's recordings apart: a date, a time, a day or a part's number.
WHEN = (
    r"\d{4}-\d\d-\d\d|\d{4,}|\d\d[-_.:h]\d\d|(part|clip|day|rec|recording|take|seg|segment)[ _-]?\d+"
    r"|(mon|tues|wednes|thurs|fri|satur|sun)day|morning|afternoon|evening|night"
)

MAX_RECORDINGS = 1000
STRAY_IMAGES = 2  # besides a thumbnail for each recording

ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz")


@dataclass(frozen=True)
class Recording:
    """One run of one camera. Its track ids and frame numbers are its own."""

    path: str  # of the video, or of the folder of frames or the sequence
    camera: str
    name: str  # among the camera's recordings; empty where the camera's name is the video's own
    frames: Sequence[str] = ()  # none for a video
    mot: str | None = None

    @property
    def paths(self) -> list[str]:
        return [*(self.frames or [self.path]), *filter(None, [self.mot])]

    def as_camera(self, camera: str) -> "Recording":
        return replace(self, camera=_safe(camera) or self.camera, name=f"{self.camera} {self.name}".strip())


@dataclass(frozen=True)
class Found:
    path: str
    frames: Sequence[str] = ()
    mot: str | None = None
    is_sequence: bool = False
    stated_name: str = ""  # for a sequence that is the whole upload, and so has no folder

    @property
    def stem(self) -> str:
        return self.path if self.frames else posixpath.splitext(self.path)[0]


def find_recordings(files: Files) -> Iterator[Found]:
    lower = {path.lower(): path for path in files if not is_image(path)}
    for path in filter(is_video, files):
        yield Found(path, mot=lower.get(f"{posixpath.splitext(path)[0]}.txt".lower()))
    of_videos = {posixpath.splitext(path)[0] for path in filter(is_video, files)}
    folders = defaultdict(list)
    for path in filter(is_image, files):
        if (folder := posixpath.dirname(path)) not in of_videos:  # there a tracker saves crops
            folders[folder].append(path)
    for folder, frames in folders.items():
        above, name = posixpath.split(folder)
        info, *own = (
            lower.get(posixpath.join(above, one).lower()) for one in ("seqinfo.ini", *SEQUENCE_FILES)
        )
        if (info and len(frames) > 1) or (name.lower() == "img1" and any(own)):
            mot = next(filter(None, [lower.get(f"{above}.txt".lower()), *own]), None)
            yield Found(above, frames, mot, True, _stated_name(files[info]) if info else "")
        elif (beside := lower.get(f"{folder}.txt".lower())) and len(frames) > 1 and is_mot(files[beside]):
            yield Found(folder, frames, beside)


def _stated_name(info: File) -> str:
    name = re.search(rb"^name *= *(\w[\w.-]*)", info.read(MAX_INFO_BYTES), re.MULTILINE)
    return name[1].decode() if name else ""


def name_cameras(found: Sequence[Found], warnings: list[str]) -> list[Recording]:
    """`CAMERA.mp4` or `CAMERA/*.mp4`, below whatever folders hold them all."""
    levels = [one.stem.split("/") for one in found]
    root = 0
    while all(len(parts) > root + 1 for parts in levels) and len({parts[root] for parts in levels}) == 1:
        root += 1
    # Nothing but the names says whether the last such folder is a camera, or was only packed with them.
    if root and not any(one.is_sequence for one in found):
        names = {parts[root] for parts in levels}
        if _differ_only_in_time(names):
            root -= 1
        elif len(names) > 1 and all(len(parts) == root + 1 for parts in levels):
            warnings.append(
                f"Each video in {levels[0][root - 1]!r} was read as a camera of its own. If they are one "
                "camera's recordings, name them by their dates."
            )
    recordings, taken = [], Counter[tuple[str, str]]()
    for one, parts in zip(found, levels, strict=True):
        camera = _safe(parts[root]) or one.stated_name or "camera"
        name = _safe("/".join(parts[root + 1 :]))
        taken[camera, name] += 1
        if taken[camera, name] > 1:  # gate.avi and gate.mp4
            name = f"{name or camera} ({taken[camera, name]})"
        recordings.append(Recording(one.path or camera, camera, name, one.frames, one.mot))
    return recordings


def _safe(name: str) -> str:
    """It becomes a folder's name, which must be neither `..` nor hidden."""
    return name.strip().lstrip(". ")


def _differ_only_in_time(names: set[str]) -> bool:
    parted = [re.subn(WHEN, "", name.lower()) for name in names]
    rests = {rest.strip(" _-.") for rest, _ in parted}
    return all(count for _, count in parted) and len(rests) == 1 and (len(names) > 1 or rests == {""})


# Telling footage, which must be cut first, from crops.


@dataclass(frozen=True)
class Footage:
    recordings: list[Recording]
    listing: Listing  # its rows are the ready crops that came with the recordings


def find_footage(
    files: Files, layout: str | None = None, *, pattern: str | None = None, unknown_id: str | None = None
) -> Footage | None:
    """None for crops. Videos among usable crops are cut only with a MOT file, or a named layout."""
    check_reading(layout, pattern)
    if pattern is not None or layout not in (None, *OF_FOOTAGE):
        return None
    found = list(find_recordings(files))
    if not layout and find_manifest(files):  # then images are what the manifest says, and never frames
        found = [one for one in found if not one.frames]
    if layout and not found:
        raise DataError(
            f"The layout is {layout!r}, but there is no MP4, MKV, MOV or AVI video, no folder of frames with "
            "a MOT file of the same name, and no MOTChallenge sequence. Check what was packed."
        )
    if not found:
        return None
    used = {path for one in found for path in (one.path, *one.frames, one.mot)}
    others = {path: file for path, file in files.items() if path not in used}
    listing = _ready_crops(others, len(found), unknown_id)
    if listing.rows and not layout and not any(one.mot or one.frames for one in found):
        return None
    if len(found) > MAX_RECORDINGS:
        raise DataError(
            f"The upload passes the limit of {MAX_RECORDINGS:,} videos. Send it in several updates."
        )
    listing.layout = "mot" if all(one.is_sequence for one in found) else "video"
    strays = [path for path in others if path.lower().endswith(".txt")]
    if strays and not all(one.mot or one.frames for one in found):
        listing.warnings.append(
            f"{len(strays)} text files were passed over, such as {strays[0]}. A MOT file must have its "
            "video's name, as gate.txt beside gate.mp4."
        )
    return Footage(name_cameras(found, listing.warnings), listing)


def _ready_crops(others: Files, recordings: int, unknown_id: str | None) -> Listing:
    pictures = list(filter(is_image, others))
    if find_manifest(others):
        return list_images(others, unknown_id=unknown_id)
    cause = "they are too few to be crops of people."
    if len(pictures) > recordings + STRAY_IMAGES:
        try:
            return list_images(others, unknown_id=unknown_id)
        except DataError as fault:
            cause = str(fault)
    passed_over = (
        f"{len(pictures)} images beside the videos were passed over, such as {min(pictures, default='')}"
    )
    return Listing("video", warnings=[f"{passed_over}: {cause}"] if pictures else [])


# Videos and folders that a command was given, as the files of one upload.


@contextmanager
def open_paths(sources: Sequence[Path]) -> Iterator[Files]:
    """By their paths below the folder that holds them all. A video or a folder brings its MOT file."""
    paths = [Path(os.path.normpath(source.absolute())) for source in sources]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    files: Files = {}
    with ExitStack() as stack:
        for path in paths:
            alone = path.is_file() and not path.name.lower().endswith(ARCHIVE_SUFFIXES)
            mot = path.with_suffix(".txt") if alone else Path(f"{path}.txt")
            for one in filter(Path.is_file, [path, mot] if alone else [mot]):
                files[_name(one, root)] = File(one.stat().st_size, partial(_open, one))
            if not alone:
                folder = f"{_name(path, root)}/" if len(paths) > 1 or mot.is_file() else ""
                inside = stack.enter_context(open_source(path))
                files |= {folder + name: file for name, file in inside.items()}
        yield files


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _name(path: Path, root: Path) -> str:
    return normal_path(os.fsencode(path.relative_to(root)).decode(errors="replace"))
