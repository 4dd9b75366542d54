"""Finding an upload's recordings: videos, folders of frames, and MOTChallenge sequences."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from reidloop_engine.data.listing import is_image, is_video
from reidloop_engine.data.sources import File, Files
from reidloop_engine.video.mot_file import is_mot

SEQUENCE_FILES = ("gt/gt.txt", "det/det.txt")  # the first that is there is used
MAX_INFO_BYTES = 2**16
# What tells one camera's recordings apart: a date, a time, a day or a part's number.
WHEN = (
    r"\d{4}-\d\d-\d\d|\d{4,}|\d\d[-_.:h]\d\d|(part|clip|day|rec|recording|take|seg|segment)[ _-]?\d+"
    r"|(mon|tues|wednes|thurs|fri|satur|sun)day|morning|afternoon|evening|night"
)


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
