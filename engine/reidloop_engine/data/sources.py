"""The files of a folder, a zip or a tar, by path. Nothing is ever unpacked under its own name."""

import gzip
import lzma
import os
import shutil
import stat
import tarfile
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, Literal, NamedTuple, Self

from reidloop_engine.errors import DataError

MAX_ENTRIES = 2_000_000
MAX_UNPACKED_BYTES = 200 * 2**30
ARCHIVE_FAULTS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,
    UnicodeDecodeError,
)


class File(NamedTuple):
    size: int
    load: Callable[[], bytes]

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
            yield _collect(_folder_entries(source))
            return
        archive = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        signature = archive.read(2)
        archive.seek(0)
        try:
            if signature == b"PK" and zipfile.is_zipfile(archive):
                files = _collect(_zip_entries(zipfile.ZipFile(archive, metadata_encoding="utf-8")))
            else:
                archive.seek(0)
                spool = stack.enter_context(tempfile.TemporaryFile())
                files = _collect(_tar_entries(archive, spool, gzipped=signature == b"\x1f\x8b"))
        except UnicodeDecodeError:
            raise DataError(
                "The zip's file names are not UTF-8. Send the folder with `reidloop upload`, or as a tar."
            ) from None
        except ARCHIVE_FAULTS as error:
            raise DataError(
                "The archive is broken or cut short, or is not a zip, tar or tar.gz file. Pack it again."
            ) from error
        yield files


def _collect(entries: Iterable[tuple[str, File]]) -> Files:
    files: Files = {}
    unpacked = 0
    for count, (name, file) in enumerate(entries, 1):
        path = normal_path(name)
        if name.startswith(("/", "\\")) or PureWindowsPath(name).root or ".." in path.split("/"):
            raise DataError(f"The path {name!r} leaves the archive. Pack it again with relative paths.")
        unpacked += file.size
        if count > MAX_ENTRIES or unpacked > MAX_UNPACKED_BYTES:
            raise DataError(
                f"The upload passes the limit of {MAX_ENTRIES:,} files or "
                f"{MAX_UNPACKED_BYTES // 2**30} GiB unpacked. Send it in several updates."
            )
        if path in files:
            raise DataError(f"The archive holds {path!r} twice. Pack it again with one copy.")
        if not _is_clutter(path):
            files[path] = file
    return dict(sorted(files.items()))


def _is_clutter(path: str) -> bool:
    *folders, name = path.lower().split("/")
    if any(folder == "__macosx" or folder.startswith(".") for folder in folders):
        return True
    return name.startswith((".", "readme")) or name in ("thumbs.db", "desktop.ini")


def _link_refused(name: str) -> DataError:
    return DataError(f"{name!r} is a link or a device. Pack the file itself in its place.")


def _folder_entries(root: Path) -> Iterator[tuple[str, File]]:
    # A local folder is the user's own, so its links are followed, as `reidloop upload` does.
    for folder, _, names in os.walk(root, followlinks=True):
        for path in (Path(folder, name) for name in names):
            if path.is_file():
                yield path.relative_to(root).as_posix(), File(path.stat().st_size, path.read_bytes)


def _zip_entries(archive: zipfile.ZipFile) -> Iterator[tuple[str, File]]:
    for info in archive.infolist():
        if info.header_offset < 0:
            raise zipfile.BadZipFile("bytes are missing before the index")
        if stat.S_ISLNK(info.external_attr >> 16):
            raise _link_refused(info.filename)
        if info.flag_bits & 1:
            raise DataError("The zip is encrypted. Pack it again without a password.")
        if not info.filename.endswith(("/", "\\")):
            yield info.filename, File(info.file_size, partial(archive.read, info))


class _StrictMember(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the archive's end, and loses the rest in silence."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(error) from None


def _tar_entries(archive: IO[bytes], spool: IO[bytes], *, gzipped: bool) -> Iterator[tuple[str, File]]:
    # A compressed tar can only be read in order, so its members go to a file that has no name.
    # Left to guess, tarfile tries xz too, which takes minutes over a large file of zeros.
    mode: Literal["r:gz", "r:"] = "r:gz" if gzipped else "r:"
    with tarfile.open(
        fileobj=archive, mode=mode, tarinfo=_StrictMember, encoding="utf-8", errors="replace"
    ) as tar:
        for member in tar:
            if member.isdir():
                continue
            if not member.isfile() or (content := tar.extractfile(member)) is None:
                raise _link_refused(member.name)
            yield member.name, File(member.size, partial(os.pread, spool.fileno(), member.size, spool.tell()))
            shutil.copyfileobj(content, spool)
        tar.fileobj.read(2**20)  # gzip checks its sum only at the very end
    spool.flush()
