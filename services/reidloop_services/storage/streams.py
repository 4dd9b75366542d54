"""An upload's chunks, as the file that a store reads."""

import io
from collections.abc import Iterator
from typing import IO, Any

from reidloop_services.errors import TooLargeError


def upload_too_large(limit: int) -> TooLargeError:
    return TooLargeError(
        "upload_too_large",
        f"The upload passes the limit of {limit:,} bytes. Split it, or raise REIDLOOP_MAX_UPLOAD_BYTES.",
    )


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes], limit: int) -> None:
        self.chunks, self.limit = filter(None, chunks), limit
        self.pending = memoryview(b"")
        self.size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self.pending:
            self.pending = memoryview(next(self.chunks, b""))
            self.size += len(self.pending)
            if self.size > self.limit:
                raise upload_too_large(self.limit)
        count = min(len(buffer), len(self.pending))
        buffer[:count], self.pending = self.pending[:count], self.pending[count:]
        return count


def open_chunks(chunks: Iterator[bytes], limit: int) -> IO[bytes] | None:
    """None if there is no content."""
    reader = io.BufferedReader(_ChunkReader(chunks, limit))
    return reader if reader.peek(1) else None
