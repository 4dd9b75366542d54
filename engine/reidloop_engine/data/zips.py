"""Walking a zip. zipfile reads as much as a header says, so it is given a file that rations its reads."""

import io
import os
import shutil
import stat
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

from reidloop_engine.data.entries import Entry, link_refused
from reidloop_engine.errors import DataError

MAX_ZIP_INDEX_BYTES = 512 * 2**20
ZIP_ENTRY_SIGNATURE = b"PK\x01\x02"
ZIP_ENCRYPTED, ZIP_UTF8 = 0x41, 0x800
SIP_BYTES = 64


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
