"""Walking a tar. tarfile reads as much as a header says, so it is given a file that rations its reads."""

import io
import os
import shutil
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, cast

from reidloop_engine.data.entries import Entry, link_refused
from reidloop_engine.errors import DataError

MAX_TAR_HEADER_BYTES = 64 * 2**10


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
