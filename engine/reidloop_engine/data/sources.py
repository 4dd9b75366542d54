"""The files of a folder, a zip or a tar, by path. Nothing is ever unpacked under its own name."""

import gzip
import os
import re
import tempfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, NamedTuple, cast

from reidloop_engine.data.entries import ARCHIVE_FAULTS, Entry, folder_entries
from reidloop_engine.data.tars import tar_entries
from reidloop_engine.data.zips import zip_entries
from reidloop_engine.errors import DataError

MAX_ENTRIES = 2_000_000
MAX_UNPACKED_BYTES = 200 * 2**30
MAX_EXPANSION = 200  # photographs hardly compress at all
FREELY_UNPACKED_BYTES = 256 * 2**20
MAX_DEPTH = 32
MAX_PATH_BYTES = 1024


class File(NamedTuple):
    size: int
    open: Callable[[], IO[bytes]]  # reading may raise one of ARCHIVE_FAULTS
    legacy_name: bool = False  # its name was not UTF-8

    def load(self) -> bytes:
        with self.open() as content:
            return content.read(self.size)  # asked for all, zipfile would inflate far past the stated size

    def read(self, limit: int) -> bytes:
        if self.size > limit:
            raise DataError(f"{self.size:,} bytes is more than the limit of {limit:,}")
        try:
            return self.load()
        except ARCHIVE_FAULTS as error:
            raise DataError(f"damaged inside the archive ({error})") from None


Files = dict[str, File]


def normal_path(path: str) -> str:
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


@contextmanager
def open_source(source: Path | IO[bytes]) -> Iterator[Files]:
    with ExitStack() as stack:
        if isinstance(source, Path) and source.is_dir():
            yield _collect(folder_entries(source), packed=MAX_UNPACKED_BYTES)
            return
        archive = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        signature, packed = archive.read(2), archive.seek(0, os.SEEK_END)
        try:
            if signature == b"PK" and zipfile.is_zipfile(archive):
                found = zip_entries(archive, lambda count: _require_within_limits(count, 0, packed))
            else:
                archive.seek(0)
                tar = (
                    cast(IO[bytes], gzip.GzipFile(fileobj=archive, mode="rb"))
                    if signature == b"\x1f\x8b"
                    else archive
                )
                found = tar_entries(tar, stack.enter_context(tempfile.TemporaryFile()))
            files = _collect(found, packed)
        except ARCHIVE_FAULTS as error:
            raise DataError(
                "The archive is broken or cut short, or is not a zip, tar or tar.gz file. Pack it again."
            ) from error
        yield files


def _collect(found: Iterable[Entry], packed: int) -> Files:
    files: Files = {}
    unpacked = 0
    for count, entry in enumerate(found, 1):
        unpacked += entry.size
        _require_within_limits(count, unpacked, packed)
        name, legacy = _decode_name(entry.name)
        path = normal_path(name)
        if _is_too_deep(entry.name, path):
            raise DataError(
                f"The path that begins {name[:100]!r} passes the limit of {MAX_DEPTH} folders or "
                f"{MAX_PATH_BYTES:,} bytes. Move the images up, and remove any link that loops."
            )
        if entry.open is None:
            continue
        if re.match(r"(.:)?[/\\]", name) or ".." in path.split("/"):
            raise DataError(f"The path {name!r} leaves the archive. Pack it again with relative paths.")
        if path in files:
            raise DataError(f"The archive holds {path!r} twice. Pack it again with one copy.")
        if not _is_clutter(path):
            files[path] = File(entry.size, entry.open, legacy)
    return {path: files[path] for path in sorted(files)}


def _require_within_limits(count: int, unpacked: int, packed: int) -> None:
    if count > MAX_ENTRIES or unpacked > MAX_UNPACKED_BYTES:
        raise DataError(
            f"The upload passes the limit of {MAX_ENTRIES:,} files or "
            f"{MAX_UNPACKED_BYTES // 2**30} GiB unpacked. Send it in several updates."
        )
    if unpacked > max(FREELY_UNPACKED_BYTES, MAX_EXPANSION * packed):
        raise DataError(
            f"The archive passes the limit of unpacking to {MAX_EXPANSION} times its size. "
            "Check what it holds, or pack it without compression."
        )


def _decode_name(raw: bytes) -> tuple[str, bool]:
    """Windows writes its own code page, which no archive records. The zip format says to assume 437."""
    raw = raw.partition(b"\0")[0]
    try:
        return raw.decode(), False
    except UnicodeDecodeError:
        return raw.decode("cp437"), True


def _is_too_deep(raw: bytes, path: str) -> bool:
    return len(raw) > MAX_PATH_BYTES or path.count("/") > MAX_DEPTH


def _is_clutter(path: str) -> bool:
    *folders, name = path.lower().split("/")
    if any(folder == "__macosx" or folder.startswith(".") for folder in folders):
        return True
    return name.startswith((".", "readme")) or name in ("thumbs.db", "desktop.ini")
