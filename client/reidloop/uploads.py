"""The options of an upload, and sending a folder, an archive or a video to the service."""

import hashlib
import os
import re
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict

import httpx

from reidloop.connection import FOR_A_PART, NEVER, Connection, once, route
from reidloop.errors import ApiError, ReidloopError, UnreachableError
from reidloop.fields import Location
from reidloop.types import Job

CHUNK_BYTES = 2**20
VIDEO_SUFFIXES = tuple(  # as the service has them
    f".{ending}"
    for ending in re.split(
        " ",
        "mp4 m4v mov qt 3gp 3g2 mkv webm avi asf wmv flv f4v ts m2ts mts m2t mpg mpeg m2v ps vob mod tod dav "
        "ifv h264 264 avc h265 265 hevc mjpeg mjpg mxf mxg ogv y4m ivf nut dv wtv rm rmvb "
        "3gpp mj2 ismv divx mpe m1v trp ogm dif dav_ h26l h266 266 vvc obu av1 sdr2",
    )
)
TRACKER_SUFFIXES = (".txt", ".csv", ".tsv")
OnProgress = Callable[[int, int], None]  # bytes sent, and bytes in all

LARGE_BYTES = 64 * 2**20
PART_BYTES = 16 * 2**20


# Each option is a keyword of the client's methods, and a flag of the commands that call them.


class Flag(NamedTuple):
    help: str
    default: object = None
    name: str | None = None  # where it is not the option's own
    takes: object = None  # the flag's type, where it is not the option's own
    metavar: str | None = None
    min: float | None = None
    parser: Callable[[str], object] | None = None


class ReadingOptions(TypedDict, total=False):
    layout: Annotated[
        str | None,
        Flag(
            "manifest, folders, tracks, video, mot, market, msmt17, cuhksysu, viper, cuhk01, cuhk02, prid, "
            "grid, ilids or sensereid. Default: detect."
        ),
    ]
    pattern: Annotated[
        str | None,
        Flag(
            "What each part of a path is, such as '{camera}/{person}/*', with {split} and {track}. "
            "For videos, such as '{camera}_{start}.mp4'."
        ),
    ]
    unknown_id: Annotated[str | None, Flag("The person id that means unknown, such as -1.")]
    timezone: Annotated[
        str | None, Flag("The zone of times that state none, such as Europe/London. Default: UTC.")
    ]
    frame_rate: Annotated[float | None, Flag("Frames a second, where the videos' own rate is wrong.")]


class ImportOptions(ReadingOptions, total=False):
    whole_tracks: Annotated[
        bool | None, Flag("An item for each track, not each image. Default: unless in a manifest.")
    ]


class IngestOptions(ReadingOptions, total=False):
    train: Annotated[bool, Flag("Learn the site, or only evaluate on it.", True)]


_time = partial(Flag, metavar="TIME", parser=datetime.fromisoformat)


class UpdateOptions(IngestOptions, total=False):
    gallery: Annotated[
        str | None,
        Flag("Learn this gallery's kept crops, in place of a path.", name="--from-gallery", metavar="NAME"),
    ]
    captured_after: Annotated[
        datetime | None, _time("Only the gallery's items from this time on, in ISO 8601.")
    ]
    captured_before: Annotated[datetime | None, _time("Only the gallery's items before this time.")]
    recipe: Annotated[
        Location | None,
        Flag(
            "default, accurate, private, quick, paper, paper-small, or a .toml or .json file. "
            "Default: the live version's, without its overrides.",
            takes=str | None,
        ),
    ]
    overrides: Annotated[
        Mapping[str, object],  # such as {"train.steps": 500}
        Flag("Override a field of the recipe.", name="--set", takes=list[str] | None, metavar="FIELD=VALUE"),
    ]
    fresh: Annotated[bool, Flag("Start a new lineage from pretrained weights.", False)]
    promote: Annotated[bool, Flag("Let the gate make the new version live, or hold it in any case.", True)]
    defer: Annotated[bool, Flag("Only ingest it now, to learn it later with --together.", False)]
    together: Annotated[
        Sequence[str],
        Flag("Learn this deferred site in the same update.", takes=list[str] | None, metavar="SITE"),
    ]
    keep_evaluation_set: Annotated[
        bool | None, Flag("Keep blurred photographs to score later versions on. A new site does.")
    ]
    evaluation_retention_days: Annotated[
        float | None,
        Flag(
            "Delete the evaluation set this many days after its upload. Held-out photographs get 90.", min=0
        ),
    ]
    replace_evaluation_set: Annotated[
        bool, Flag("Delete the site's evaluation set, and make its next from this upload.", False)
    ]


# A folder, an archive or a video, as a stream of bytes. A folder is never copied to disk on the way.


def stream(path: Path, on_progress: OnProgress | None = None) -> Iterator[bytes]:
    if _needs_packing(path):
        return _tar(path, on_progress or (lambda sent, total: None))
    if not path.is_file():
        raise ReidloopError(f"{path} is neither a folder nor an archive.")
    if not path.stat().st_size:  # an empty body would ask for the retained upload
        raise ReidloopError(f"{path} is empty.")
    return _file(path, on_progress or (lambda sent, total: None))


def _needs_packing(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES)


def is_only_video(path: Path) -> bool:
    """Whether it is videos, with at most their MOT files. An archive is not looked into."""
    suffixes = (
        {one.suffix.lower() for one in _sizes(path)} - {*TRACKER_SUFFIXES} if _needs_packing(path) else set()
    )
    return bool(suffixes) and suffixes <= set(VIDEO_SUFFIXES)


def _file(path: Path, on_progress: OnProgress) -> Iterator[bytes]:
    total = path.stat().st_size
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
            on_progress(file.tell(), total)


def size_of(path: Path) -> int:
    """Of a folder's files, without the tar around them."""
    return sum(_sizes(path).values()) if _needs_packing(path) else path.stat().st_size


def _sizes(root: Path) -> dict[Path, int]:
    paths = []
    if not root.is_dir():  # a video goes with its MOT file, and that with the names of its classes
        mots = [*filter(Path.is_file, map(root.with_suffix, TRACKER_SUFFIXES))]
        paths = [root, *mots, *([root.with_name("labels.txt")] if mots else [])]
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        if here != root and here.is_symlink() and any(map(here.samefile, here.parents)):
            raise ReidloopError(f"The link {here} leads back to a folder above it. Remove it.")
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        paths += [Path(folder, name) for name in names if not name.startswith(".")]
    return {path: path.stat().st_size for path in sorted(paths) if path.is_file()}


def _tar(path: Path, on_progress: OnProgress) -> Iterator[bytes]:
    """The same files give the same bytes, which resuming relies on."""
    sizes, root = _sizes(path), path if path.is_dir() else path.parent
    sent, total, written, buffer = 0, sum(sizes.values()), 0, bytearray()
    for member_path, size in sizes.items():
        member = tarfile.TarInfo(member_path.relative_to(root).as_posix())
        member.size = size
        buffer += member.tobuf()  # tarfile's own addfile would take a whole video before it returns
        for chunk in _content(member_path, size):
            buffer += chunk
            sent += len(chunk)
            if len(buffer) >= CHUNK_BYTES:
                yield bytes(buffer)
                written, buffer = written + len(buffer), bytearray()
                on_progress(sent, total)
        buffer += bytes(-size % tarfile.BLOCKSIZE)
    buffer += bytes(2 * tarfile.BLOCKSIZE)
    yield bytes(buffer) + bytes(-(written + len(buffer)) % tarfile.RECORDSIZE)
    on_progress(total, total)


def _content(path: Path, size: int) -> Iterator[bytes]:
    """No more than `size`, since a recorder may still be writing."""
    with path.open("rb") as file:
        while size:
            if not (chunk := file.read(min(size, CHUNK_BYTES))):
                raise ReidloopError(f"{path} became shorter while it was being sent. Send it again.")
            size -= len(chunk)
            yield chunk


# Sending an archive: a small one as the body, a large one in parts that survive an interruption.


class Target(NamedTuple):
    route: str
    destination: Mapping[str, str]  # the domain or the gallery
    query: Mapping[str, object]


def send_archive(
    api: Connection,
    target: Target,
    path: str | PathLike[str] | None,
    on_progress: OnProgress | None = None,
    idempotency_key: str | None = None,
) -> Job:
    headers = once(idempotency_key)

    def start(query: Mapping[str, object], **request: Any) -> Job:
        return api.start("POST", target.route, params=query, headers=headers, **request)

    if path is None:
        return start(target.query)
    source = Path(path)
    body = stream(source, on_progress)
    if size_of(source) < LARGE_BYTES:
        return start(target.query, content=body, retries=NEVER)  # a stream can be read only once

    parts = [{"size": len(part), "sha256": hashlib.sha256(part).hexdigest()} for part in _parts(source)]
    transfer_id = api.call("POST", route("transfers"), json={**target.destination, "parts": parts})["id"]

    def finish() -> Job:
        # The service joins the parts before it answers, in a time that grows with the archive.
        patient = httpx.Timeout(api.http.timeout.write, connect=api.http.timeout.connect, read=None)
        return start({**target.query, "transfer": transfer_id}, timeout=patient)

    try:
        job = finish()  # first, so that a wrong name or recipe is refused before any part is sent
    except ApiError as error:
        if error.code != "parts_missing":
            raise
        _send_missing(api, transfer_id, source, on_progress or (lambda sent, total: None))
        return finish()
    with suppress(ReidloopError):  # a repeat gets the first request's job, and leaves its transfer unused
        api.call("DELETE", route("transfers", transfer_id))
    return job


def _parts(source: Path) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in stream(source):
        pending += chunk
        while len(pending) >= PART_BYTES:
            yield bytes(pending[:PART_BYTES])
            del pending[:PART_BYTES]
    if pending:
        yield bytes(pending)


def _send_missing(api: Connection, transfer_id: str, source: Path, on_progress: OnProgress) -> None:
    transfer = api.call("GET", route("transfers", transfer_id))
    missing, sent = set(transfer["missing"]), transfer["received_bytes"]
    on_progress(sent, transfer["bytes"])
    for number, part in enumerate(_parts(source)):
        if number in missing:
            _send_part(api, route("transfers", transfer_id, "parts", number), part)
            sent += len(part)
            on_progress(sent, transfer["bytes"])


def _send_part(api: Connection, path: str, part: bytes) -> None:
    try:
        with api.open("PUT", path, FOR_A_PART, content=part) as response:
            response.read()  # or the connection could not be used again
    except UnreachableError as error:
        raise UnreachableError(f"{error} The same upload will then go on where it stopped.") from error
