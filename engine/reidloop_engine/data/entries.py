"""Walking a folder, a zip or a tar, in memory that no header can drive up."""

import gzip
import io
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Literal, NamedTuple, Self

from reidloop_engine.errors import DataError

MAX_ZIP_INDEX_BYTES = 512 * 2**20
MAX_TAR_HEADER_BYTES = 64 * 2**10
ZIP_ENTRY_SIGNATURE = b"PK\x01\x02"
ZIP_ENCRYPTED, ZIP_UTF8 = 0x41, 0x800
TAR_HEADER_TYPES = (b"L", b"K", b"x", b"X", b"g")  # long names and pax records, which tarfile reads whole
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


class Entry(NamedTuple):
    name: bytes
    size: int = 0
    load: Callable[[], bytes] | None = None  # None for a folder


def _link_refused(name: str) -> DataError:
    return DataError(f"{name!r} is a link or a device. Pack the file itself in its place.")


def folder_entries(root: Path) -> Iterator[Entry]:
    # A local folder is the user's own, so its links are followed, as `reidloop upload` does.
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        inside = Path(folder).relative_to(root)
        yield Entry(os.fsencode(inside.as_posix()))
        for name in names:
            if (path := Path(folder, name)).is_file():
                load = partial(_read_file, folder, name)
                yield Entry(os.fsencode((inside / name).as_posix()), path.stat().st_size, load)


def _read_file(folder: str, name: str) -> bytes:
    return Path(folder, name).read_bytes()


def count_zip_entries(archive: IO[bytes]) -> int:
    """Roughly, and without trusting the count that it states: zipfile would load an index of any size."""
    end = zipfile._EndRecData(archive)  # type: ignore[attr-defined]
    size, location = end[zipfile._ECD_SIZE], end[zipfile._ECD_LOCATION]  # type: ignore[attr-defined]
    if size > location:
        raise zipfile.BadZipFile("the index is larger than the file")
    if size > MAX_ZIP_INDEX_BYTES:
        raise DataError(
            f"The zip's index passes the limit of {MAX_ZIP_INDEX_BYTES // 2**20} MiB. "
            "Send it in several updates."
        )
    archive.seek(location - size)
    return sum(chunk.count(ZIP_ENTRY_SIGNATURE) for chunk in iter(partial(archive.read, 2**20), b""))


def zip_entries(archive: zipfile.ZipFile) -> Iterator[Entry]:
    for info in archive.infolist():
        if not 0 <= info.header_offset < archive.start_dir:
            raise zipfile.BadZipFile("bytes are missing before the index")
        if stat.S_ISLNK(info.external_attr >> 16):
            raise _link_refused(info.filename)
        if info.flag_bits & ZIP_ENCRYPTED:
            raise DataError("The zip is encrypted. Pack it again without a password.")
        name = info.orig_filename.encode("utf-8" if info.flag_bits & ZIP_UTF8 else "cp437")
        if info.filename.endswith(("/", "\\")):
            yield Entry(name)
        else:
            yield Entry(name, info.file_size, _ZipMember(archive, info))


@dataclass(frozen=True, slots=True)
class _ZipMember:
    archive: zipfile.ZipFile
    info: zipfile.ZipInfo

    def __call__(self) -> bytes:
        """Asked for all of it, zipfile would inflate far past the size that the index states."""
        with self.archive.open(self.info) as member:
            if self.info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                return member.read(self.info.file_size)
            # bzip2 and LZMA inflate whatever they are fed, so they are fed little at a time.
            member.MIN_READ_SIZE = 64  # type: ignore[attr-defined]
            content = io.BytesIO()
            try:
                shutil.copyfileobj(member, content, 64)
            except OSError as error:
                raise error if error.errno else zipfile.BadZipFile(error) from None  # as bzip2 says it
            return content.getvalue()


class _StrictMember(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the archive's end, and loses the rest in silence."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except (tarfile.HeaderError, ValueError, IndexError, RecursionError) as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(error) from None

    def _proc_member(self, archive: tarfile.TarFile) -> Self:
        """tarfile's hook for subclasses, between a header and what follows it."""
        if self.size < 0 or (self.type in TAR_HEADER_TYPES and self.size > MAX_TAR_HEADER_BYTES):
            raise DataError(
                f"A header in the tar is broken, or passes the limit of {MAX_TAR_HEADER_BYTES:,} bytes. "
                "Pack it again, without extended attributes."
            )
        return super()._proc_member(archive)  # type: ignore[misc, no-any-return]


def tar_entries(archive: IO[bytes], spool: IO[bytes], *, gzipped: bool) -> Iterator[Entry]:
    # A compressed tar can only be read in order, so its members go to a file that has no name.
    # Left to guess, tarfile tries xz too, which takes minutes over a large file of zeros.
    mode: Literal["r:gz", "r:"] = "r:gz" if gzipped else "r:"
    with tarfile.open(fileobj=archive, mode=mode, tarinfo=_StrictMember, encoding="utf-8") as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            name = member.name.encode(errors="surrogateescape")
            if member.size < 0:
                raise tarfile.ReadError("a size is negative")
            if member.isdir():
                yield Entry(name)
                continue
            if not member.isfile() or (content := tar.extractfile(member)) is None:
                raise _link_refused(member.name)
            yield Entry(name, member.size, _Spooled(spool, member.size, spool.tell()))
            shutil.copyfileobj(content, spool)
        tar.fileobj.read(2**20)  # gzip checks its sum only at the very end
    spool.flush()


@dataclass(frozen=True, slots=True)
class _Spooled:
    spool: IO[bytes]
    size: int
    offset: int

    def __call__(self) -> bytes:
        return os.pread(self.spool.fileno(), self.size, self.offset)
