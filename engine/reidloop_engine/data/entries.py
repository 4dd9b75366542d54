"""The entries of a folder or an archive."""

import gzip
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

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
