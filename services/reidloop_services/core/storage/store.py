"""What both object stores offer, and the streams that they read.

Keys are made of ids alone, never of users' text.
"""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import IO, Any, NamedTuple

from reidloop_services.core.errors import NotFoundError, TooLargeError


class StoredObject(NamedTuple):
    key: str
    size: int


class MissingObjectError(NotFoundError):
    def __init__(self, key: str) -> None:
        super().__init__("object_missing", f"The stored object {key} is gone. It may just have been deleted.")


def describe_refusals(reasons: Mapping[str, str]) -> str:
    key = min(reasons)
    which = key if len(reasons) == 1 else f"{len(reasons):,} objects, such as {key}"
    return f"The store refuses to delete {which}: {reasons[key].rstrip('.')}."


class RefusedDeletionError(OSError):
    """All the other objects were deleted."""

    def __init__(self, reasons: Mapping[str, str]) -> None:
        super().__init__(describe_refusals(reasons))
        self.reasons = reasons  # by key


class Store(ABC):
    @abstractmethod
    def prepare(self) -> None:
        """Create the folder or the bucket."""

    @abstractmethod
    def ping(self) -> None: ...

    @abstractmethod
    def put(self, key: str, content: IO[bytes]) -> None:
        """Stream to the end of `content`. The object appears whole or not at all."""

    @abstractmethod
    def open(self, key: str) -> IO[bytes]:
        """A seekable file. A local copy has no name, so a killed process leaves nothing behind."""

    @abstractmethod
    def get(self, key: str) -> bytes: ...

    @abstractmethod
    def list(self, prefix: str) -> Iterator[StoredObject]:
        """`prefix` ends with a slash."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """A key that is not there is no error. Raises RefusedDeletionError."""

    def forget_old_versions(self) -> bool:
        """Delete what the store still keeps of deleted objects. False if it will not say whether it does."""
        return True

    def abort_idle_uploads(self, since: datetime) -> None:  # noqa: B027
        """Delete the parts that a killed writer left, where no listing of objects shows them."""

    def missing_rights(self) -> Sequence[str]:
        """Those whose lack would show only when something must be deleted."""
        return []

    def put_bytes(self, key: str, content: bytes) -> str:
        self.put(key, io.BytesIO(content))
        return key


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
