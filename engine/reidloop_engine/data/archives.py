"""Reading the files of a folder, a zip or a tar by path. Nothing is ever unpacked under its own name."""

import gzip
import io
import lzma
import os
import re
import shutil
import stat
import tarfile
import tempfile
import threading
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, cast

from reidloop_engine.errors import DataError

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

MAX_TAR_HEADER_BYTES = 64 * 2**10

MAX_ZIP_INDEX_BYTES = 512 * 2**20
ZIP_ENTRY_SIGNATURE = b"PK\x01\x02"
ZIP_ENCRYPTED, ZIP_UTF8 = 0x41, 0x800
SIP_BYTES = 64

MAX_ENTRIES = 2_000_000
MAX_UNPACKED_BYTES = 200 * 2**30
MAX_EXPANSION = 200  # photographs hardly compress at all
FREELY_UNPACKED_BYTES = 256 * 2**20
MAX_DEPTH = 32
MAX_PATH_BYTES = 1024


class Entry(NamedTuple):
    name: bytes
    size: int = 0
    open: Callable[[], IO[bytes]] | None = None  # None for a folder


def link_refused(name: str) -> DataError:
    return DataError(f"{name!r} is a link or a device. Pack the file itself in its place.")


def folder_entries(root: Path) -> Iterator[Entry]:
    # A local folder is the user's own, so its links are followed, as `reidloop upload` does.
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        inside = Path(folder).relative_to(root)
        yield Entry(os.fsencode(inside.as_posix()))
        for name in names:
            if (path := Path(folder, name)).is_file():
                opener = partial(_open_file, folder, name)
                yield Entry(os.fsencode((inside / name).as_posix()), path.stat().st_size, opener)


def _open_file(folder: str, name: str) -> IO[bytes]:
    return Path(folder, name).open("rb")


# Walking a tar. tarfile reads as much as a header says, so it is given a file that rations its reads.


class _RestOfTar(io.BufferedIOBase):
    """A tar from its next header on.

    Of a whole tar, tarfile keeps every header, and takes a damaged one for the end. A first one it refuses.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.start = file, file.tell()
        self.in_header = True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self.file.seek(offset + (self.start if whence == os.SEEK_SET else 0), whence) - self.start

    def read(self, size: int | None = -1) -> bytes:
        allowed = MAX_TAR_HEADER_BYTES + 2 * tarfile.BLOCKSIZE
        if size is None or size < 0 or (self.in_header and self.tell() + size > allowed):
            raise DataError(
                f"A header in the tar is broken, or passes the limit of {MAX_TAR_HEADER_BYTES:,} bytes. "
                "Pack it again, without extended attributes."
            )
        return self.file.read(size)


def tar_entries(file: IO[bytes], spool: IO[bytes]) -> Iterator[Entry]:
    # A compressed tar can only be read in order, so its members go to a file that has no name.
    while True:
        rest = _RestOfTar(file)
        try:
            tar = tarfile.TarFile(fileobj=cast(IO[bytes], rest), encoding="utf-8")
        except (ValueError, IndexError, RecursionError) as error:
            raise tarfile.ReadError(error) from None
        if (member := next(iter(tar), None)) is None:
            break
        rest.in_header = False
        name = member.name.encode(errors="surrogateescape")
        if member.size < 0:
            raise tarfile.ReadError("a size is negative")
        if member.isdir():
            yield Entry(name)
        elif member.isfile() and (content := tar.extractfile(member)):
            yield Entry(name, member.size, _Spooled(spool, member.size, spool.tell()))
            shutil.copyfileobj(content, spool)
        else:
            raise link_refused(member.name)
        file.read(-file.tell() % tarfile.BLOCKSIZE)
    file.read(2**20)  # gzip checks its sum only at the very end
    spool.flush()


@dataclass(frozen=True, slots=True)
class _Spooled:
    spool: IO[bytes]
    size: int
    offset: int

    def __call__(self) -> IO[bytes]:
        return cast(IO[bytes], _SpooledReader(self))


class _SpooledReader(io.BufferedIOBase):
    def __init__(self, member: _Spooled) -> None:
        self.member, self.position = member, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.member.size)[whence])
        return self.position

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self.member.size - self.position)
        wanted = left if size is None or size < 0 else min(size, left)
        content = os.pread(self.member.spool.fileno(), wanted, self.member.offset + self.position)
        self.position += len(content)
        return content

    def read1(self, size: int = -1) -> bytes:
        """Text is read through this one."""
        return self.read(size)


# Walking a zip. zipfile reads as much as a header says, so it is given a file that rations its reads.


class _RationedZip(io.BufferedIOBase):
    def __init__(self, file: IO[bytes], check_count: Callable[[int], None]) -> None:
        self.file = file
        self.check_count: Callable[[int], None] | None = check_count  # while the index is read
        self.thread = threading.local()

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self.file.seek(offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        size = -1 if size is None else size
        if self.check_count and size > 0:
            self.check_count(self._count_entries(size))
        return self.file.read(min(size, SIP_BYTES) if getattr(self.thread, "sips", False) else size)

    def _count_entries(self, size: int) -> int:
        """Roughly, and without trusting the count that the zip states."""
        if size > MAX_ZIP_INDEX_BYTES:
            raise DataError(
                f"The zip's index passes the limit of {MAX_ZIP_INDEX_BYTES // 2**20} MiB. "
                "Send it in several updates."
            )
        start = self.file.tell()
        count = sum(self.file.read(2**16).count(ZIP_ENTRY_SIGNATURE) for _ in range(size // 2**16))
        self.file.seek(start)
        return count


def zip_entries(file: IO[bytes], check_count: Callable[[int], None]) -> Iterator[Entry]:
    end, rationed = file.seek(0, os.SEEK_END), _RationedZip(file, check_count)
    archive = zipfile.ZipFile(rationed)
    rationed.check_count = None
    for info in archive.infolist():
        if not 0 <= info.header_offset < end:
            raise zipfile.BadZipFile("bytes are missing before the index")
        if stat.S_ISLNK(info.external_attr >> 16):
            raise link_refused(info.filename)
        if info.flag_bits & ZIP_ENCRYPTED:
            raise DataError("The zip is encrypted. Pack it again without a password.")
        if info.filename.endswith(("/", "\\")):
            yield Entry(_raw_name(info))
        else:
            yield Entry(_raw_name(info), info.file_size, _ZipMember(archive, rationed, info))


def _raw_name(info: zipfile.ZipInfo) -> bytes:
    try:
        return info.filename.encode("utf-8" if info.flag_bits & ZIP_UTF8 else "cp437")
    except UnicodeEncodeError:  # from Python 3.12 on, an extra field may have given the name in Unicode
        return info.filename.encode()


@dataclass(frozen=True, slots=True)
class _ZipMember:
    archive: zipfile.ZipFile
    file: _RationedZip
    info: zipfile.ZipInfo

    def __call__(self) -> IO[bytes]:
        if self.info.compress_type not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            return self.archive.open(self.info)
        # These two inflate whatever they are fed, so they are fed little at a time.
        with ExitStack() as on_failure, self.archive.open(self.info) as member:
            content = on_failure.enter_context(tempfile.TemporaryFile())
            self.file.thread.sips = True
            try:
                shutil.copyfileobj(member, content)
            except OSError as error:
                raise error if error.errno else zipfile.BadZipFile(error) from None  # as bzip2 says it
            finally:
                self.file.thread.sips = False
            on_failure.pop_all()
        content.seek(0)
        return content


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
