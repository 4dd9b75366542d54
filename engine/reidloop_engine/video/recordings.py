"""Finding an upload's recordings: videos, folders of frames, and MOTChallenge sequences."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO

from reidloop_engine.data.archives import File, Files, normal_path, open_source
from reidloop_engine.data.folders import PatternError
from reidloop_engine.data.layouts import OF_FOOTAGE, check_reading, large_files, list_images
from reidloop_engine.data.listing import Listing, Rejected, is_image, is_video, zone_named
from reidloop_engine.data.manifest import find_manifest
from reidloop_engine.data.recording_paths import Reading, RecordingPattern, is_for_recordings, read_paths
from reidloop_engine.errors import DataError
from reidloop_engine.video.mot_file import is_mot

SEQUENCE_FILES = ("gt/gt.txt", "det/det.txt")  # the first that is there is used
MAX_INFO_BYTES = 2**16
TRACKER_SUFFIXES = (".txt", ".csv", ".tsv")
SLOWEST_RATE, FASTEST_RATE = 0.001, 1000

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
    labels: str | None = None  # the names of the MOT file's classes
    start: datetime | None = None  # with a fixed offset
    frame_rate: float | None = None  # in place of a video's own

    @property
    def paths(self) -> list[str]:
        return [*(self.frames or [self.path]), *filter(None, [self.mot, self.labels])]

    @property
    def is_timed(self) -> bool:
        """Whether it is known how far into it a frame is."""
        return bool(self.frame_rate or not self.frames)


@dataclass(frozen=True)
class Found:
    path: str
    frames: Sequence[str] = ()
    mot: str | None = None
    labels: str | None = None
    is_sequence: bool = False
    stated_name: str = ""  # for a sequence that is the whole upload, and so has no folder
    rate: float | None = None  # as a sequence states it

    @property
    def stem(self) -> str:
        return self.path if self.frames else posixpath.splitext(self.path)[0]


def find_recordings(files: Files) -> Iterator[Found]:
    lower = {path.lower(): path for path in files if not is_image(path)}

    def inside(folder: str, *names: str) -> str | None:
        return next(filter(None, (lower.get(posixpath.join(folder, name).lower()) for name in names)), None)

    def beside(stem: str, *, surely: bool = False) -> str | None:
        """A table of the same name may as well be a recorder's log, so its content must show what it is."""
        own = filter(None, (lower.get(f"{stem}{ending}".lower()) for ending in TRACKER_SUFFIXES))
        return next(
            (path for path in own if (surely and path.lower().endswith(".txt")) or is_mot(files[path])), None
        )

    def labels(mot: str | None) -> str | None:
        return mot and inside(posixpath.dirname(mot), "labels.txt")

    videos = {path: posixpath.splitext(path)[0] for path in filter(is_video, files)}
    in_folder, of_videos = Counter(map(posixpath.dirname, videos)), set(videos.values())
    folders = defaultdict(list)
    for path in filter(is_image, files):
        if (folder := posixpath.dirname(path)) not in of_videos:  # there a tracker saves crops
            folders[folder].append(path)
    with_frames = set(map(posixpath.dirname, folders))
    for path, stem in videos.items():
        folder = posixpath.dirname(path)
        homes = (
            [stem, folder] if in_folder[folder] == 1 else [stem]
        )  # where a labelling tool's export may lie
        exported = (inside(home, *SEQUENCE_FILES) for home in homes if home not in with_frames)
        mot = beside(stem, surely=True) or next(filter(None, exported), None)
        yield Found(path, mot=mot, labels=labels(mot))
    for folder, frames in folders.items():
        above, name = posixpath.split(folder)
        info, own = inside(above, "seqinfo.ini"), inside(above, *SEQUENCE_FILES)
        if (info and len(frames) > 1) or (name.lower() == "img1" and own):
            mot, stated = beside(above, surely=True) or own, files[info].read(MAX_INFO_BYTES) if info else b""
            yield Found(above, frames, mot, labels(mot), True, *_name_and_rate(stated))
        elif len(frames) > 1 and (mot := beside(folder)):
            yield Found(folder, frames, mot, labels(mot))


def _name_and_rate(info: bytes) -> tuple[str, float | None]:
    name = re.search(rb"^name *= *(\w[\w.-]*)", info, re.MULTILINE)
    rate = re.search(rb"^frameRate *= *([1-9]\d{0,2}(\.\d+)?)\s*$", info, re.MULTILINE)
    return name[1].decode() if name else "", float(rate[1]) if rate else None


def _described(found: Sequence[Found], readings: Sequence[Reading], rate: float | None) -> list[Recording]:
    root = posixpath.commonpath([f"/{posixpath.dirname(one.stem)}" for one in found]).rstrip("/").count("/")
    recordings, taken = [], Counter[tuple[str, str]]()
    for one, reading in zip(found, readings, strict=True):
        camera = _safe(reading.camera) or one.stated_name or "camera"
        name = _safe(reading.name(root))
        taken[camera, name] += 1
        if taken[camera, name] > 1:  # gate.avi and gate.mp4
            name = f"{name or camera} ({taken[camera, name]})"
        start = reading.start and reading.start.replace(tzinfo=reading.start.tzinfo or UTC)
        recordings.append(
            Recording(
                one.path or camera, camera, name, one.frames, one.mot, one.labels, start, rate or one.rate
            )
        )
    return recordings


def _about_starts(readings: Sequence[Reading], timezone: str | None) -> Iterator[str]:
    if local := [one for one in readings if one.start and not one.start.tzinfo]:
        yield (
            f"Times such as that of {local[0].stem} state no zone, and were read as UTC. If the recorder "
            "keeps local time, give its timezone (--timezone Europe/London)."
        )
    untimed = [one for one in readings if not one.start]
    if untimed and (timezone or len(untimed) < len(readings)):
        yield (
            f"No start could be read for {len(untimed)} recordings, such as {untimed[0].stem}, so their "
            "tracks have no times. Name them as gate_20260301_143000.mp4, or spell the time in a pattern."
        )


def _safe(name: str) -> str:
    """It becomes a folder's name, which must be neither `..` nor hidden."""
    return name.strip().lstrip(". ")


# Telling footage, which must be cut first, from crops.


@dataclass(frozen=True)
class Footage:
    recordings: list[Recording]
    listing: Listing  # its rows are the ready crops that came with the recordings


def check_timing(timezone: str | None, frame_rate: float | None) -> None:
    if timezone:
        zone_named(timezone)
    if frame_rate is not None and not SLOWEST_RATE <= frame_rate <= FASTEST_RATE:
        raise DataError(f"The frame rate must be from {SLOWEST_RATE} to {FASTEST_RATE:,} frames a second.")


def find_footage(
    files: Files,
    layout: str | None = None,
    *,
    pattern: str | None = None,
    unknown_id: str | None = None,
    timezone: str | None = None,
    frame_rate: float | None = None,
    camera: str | None = None,
) -> Footage | None:
    """None for crops. Videos among usable crops are cut only with a MOT file, or a named layout.

    `camera` says that one camera of that name made every recording.
    """
    check_reading(layout, pattern, gallery=True)
    check_timing(timezone, frame_rate)
    is_asked = bool(layout or (pattern and is_for_recordings(pattern)))
    if layout not in (None, *OF_FOOTAGE) or (
        pattern and not is_asked and re.search(r"\{(?!camera)", pattern)
    ):
        return None
    found = list(find_recordings(files))
    if not layout and find_manifest(files):  # then images are what the manifest says, and never frames
        found = [one for one in found if not one.frames]
    if layout and not found:
        raise DataError(
            f"The layout is {layout!r}, but there is no MP4 or other video, no folder of frames with a "
            "MOT file of the same name, and no MOTChallenge sequence. Check what was packed."
            + "".join(f" {warning}" for warning in large_files(files))
        )
    if not found:
        return None
    used = {path for one in found for path in (one.path, *one.frames, one.mot, one.labels)}
    others = {path: file for path, file in files.items() if path not in used}
    if pattern and not is_asked and sum(map(is_image, others)) > len(found) + STRAY_IMAGES:
        return None  # the pattern is for the images
    listing = _ready_crops(others, len(found), unknown_id)
    if listing.rows and not is_asked and not any(one.mot or one.frames for one in found):
        return None
    if len(found) > MAX_RECORDINGS:
        raise DataError(
            f"The upload passes the limit of {MAX_RECORDINGS:,} videos. Send it in several updates."
        )
    listing.layout = "mot" if all(one.is_sequence for one in found) else "video"
    listing.warnings += _about_strays(others, needs_boxes=not all(one.mot or one.frames for one in found))
    paths = RecordingPattern(pattern) if pattern else None
    if paths:
        found = _fitting(found, paths, listing)
    readings = read_paths(
        [one.stem for one in found],
        listing.warnings,
        pattern=paths,
        zone=timezone,
        camera=camera and _safe(camera),
        may_count=not any(one.is_sequence for one in found),
    )
    listing.warnings += _about_starts(readings, timezone)
    return Footage(_described(found, readings, frame_rate), listing)


def _about_strays(others: Files, *, needs_boxes: bool) -> list[str]:
    manifest = find_manifest(others)
    tables = [path for path in others if path.lower().endswith(TRACKER_SUFFIXES) and path != manifest]
    warnings = large_files({path: others[path] for path in others.keys() - {*tables, manifest}})
    if tables and needs_boxes:
        warnings.append(
            f"{len(tables)} text files were passed over, such as {tables[0]}. A MOT file must have its "
            "video's name, as gate.txt or gate.csv beside gate.mp4, and a frame and a box in each row."
        )
    return warnings


def _fitting(found: Sequence[Found], pattern: RecordingPattern, listing: Listing) -> list[Found]:
    fitting = [one for one in found if pattern.fits(one.stem)]
    if not fitting:
        raise PatternError(pattern.text, f"fits no video's path, such as {found[0].path!r}")
    unfit = (one for one in found if not pattern.fits(one.stem))
    listing.rejected += [Rejected(one.path, f"the path does not fit {pattern.text}") for one in unfit]
    return fitting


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
            stem = path.with_suffix("") if alone else path
            mots = [*filter(Path.is_file, (Path(f"{stem}{ending}") for ending in TRACKER_SUFFIXES))]
            labels = [path.with_name("labels.txt")] if mots else []
            for one in filter(Path.is_file, [*([path] if alone else []), *mots, *labels]):
                files[_name(one, root)] = File(one.stat().st_size, partial(_open, one))
            if not alone:
                folder = f"{_name(path, root)}/" if len(paths) > 1 or mots else ""
                inside = stack.enter_context(open_source(path))
                files |= {folder + name: file for name, file in inside.items()}
        yield files


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _name(path: Path, root: Path) -> str:
    return normal_path(os.fsencode(path.relative_to(root)).decode(errors="replace"))
