"""The backup's format: a tar that is written and read in one pass, so that it may go through a pipe.

manifest.json        the format, the release, the schema's revision and the time
objects/KEY          each object
tables/NAME.jsonl    a row on each line
counters.json        the last id that each table gave out
sha256               of every name and content before it
"""

import hashlib
import io
import os
import tarfile
from collections.abc import Iterator
from typing import IO, cast

from pydantic import AwareDatetime, BaseModel

from reidloop_services.errors import InvalidError

FORMAT = 1
MANIFEST, COUNTERS, CHECKSUM = "manifest.json", "counters.json", "sha256"
OBJECTS, TABLES = "objects/", "tables/"
MOST_DOCUMENT_BYTES = 2**20


class Manifest(BaseModel):
    format: int
    release: str
    revision: str
    created_at: AwareDatetime


def damaged(cause: str) -> InvalidError:
    return InvalidError("unusable_backup", f"This is not a whole backup: {cause}. Use another copy.")


class _Hashed:
    def __init__(self, content: IO[bytes], name: str, digest: "hashlib._Hash") -> None:
        self.content, self.digest = content, digest
        digest.update(name.encode(errors="replace"))

    def read(self, size: int = -1) -> bytes:
        chunk = self.content.read(size)
        self.digest.update(chunk)
        return chunk


class Writer:
    def __init__(self, target: IO[bytes], manifest: Manifest) -> None:
        self._tar, self._digest = tarfile.open(fileobj=target, mode="w|"), hashlib.sha256()  # noqa: SIM115
        self._time = int(manifest.created_at.timestamp())
        self.add(MANIFEST, io.BytesIO(manifest.model_dump_json(indent=2).encode()))

    def add(self, name: str, content: IO[bytes]) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = content.seek(0, os.SEEK_END), 0o600, self._time
        content.seek(0)
        self._tar.addfile(member, _Hashed(content, name, self._digest))
        _forget_members(self._tar)

    def finish(self) -> None:
        self.add(CHECKSUM, io.BytesIO(self._digest.hexdigest().encode()))
        self._tar.close()


def members(source: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Each must be read to its end. What they hold counts only once the last has been given."""
    digest = hashlib.sha256()
    with tarfile.open(fileobj=source, mode="r|*") as tar:
        while member := tar.next():
            _forget_members(tar)
            if not member.isfile() or (content := tar.extractfile(member)) is None:
                raise damaged(f"{member.name!r} is no file")
            if member.name == CHECKSUM:
                if content.read(MOST_DOCUMENT_BYTES) != digest.hexdigest().encode():
                    raise damaged("its checksum does not match")
                return
            yield member.name, cast(IO[bytes], _Hashed(content, member.name, digest))
    raise damaged("it ends early")


def _forget_members(tar: tarfile.TarFile) -> None:
    """tarfile keeps every header, and a gallery may have millions of crops."""
    vars(tar)["members"].clear()
