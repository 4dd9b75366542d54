"""Overwriting the copies that SQLite leaves when it moves rows, and that `secure_delete` never sees.

They lie in the unallocated middle of b-tree pages, between the cell pointers and the cells
(https://sqlite.org/fileformat.html#b_tree_pages). SQLite never reads that part.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

PAGES_PER_READ = 1024
# Any other page begins with a page number, whose first byte is 0 or 1 in a file of fewer pages than this.
MOST_PAGES = 2**25
HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by the first byte of a b-tree page


class PagedFile:
    def __init__(self, path: Path, page_bytes: int) -> None:
        self._file, self._page_bytes = _kept_open(path, path.stat().st_ino), page_bytes
        self._zeros = bytes(page_bytes)

    def stale_pages(self) -> Iterator[int]:
        """Their offsets. It takes no lock. The first page holds only the schema."""
        offset, size = self._page_bytes, self._page_bytes
        while chunk := os.pread(self._file, PAGES_PER_READ * size, offset):
            for start in range(0, len(chunk) - size + 1, size):
                if self._stale_part(chunk[start : start + size]):
                    yield offset + start
            offset += PAGES_PER_READ * size

    def wipe(self, offsets: Iterable[int]) -> None:
        """Only under the write lock, with the log empty, so that the file is whole and cannot change."""
        for offset in offsets:
            if part := self._stale_part(os.pread(self._file, self._page_bytes, offset)):
                os.pwrite(self._file, bytes(len(part)), offset + part.start)
        os.fsync(self._file)

    def _stale_part(self, page: bytes) -> range | None:
        if len(page) < self._page_bytes or page[0] not in HEADER_BYTES:
            return None
        cells, content = struct.unpack_from(">HH", page, 3)
        start, stop = HEADER_BYTES[page[0]] + 2 * cells, content or 2**16
        is_clean = stop > len(page) or self._zeros.startswith(page[start:stop])
        return None if is_clean else range(start, stop)


@cache
def _kept_open(path: Path, _inode: int) -> int:
    """Closing any descriptor of a file drops all of the process's locks on it, and SQLite's among them."""
    return os.open(path, os.O_RDWR)
