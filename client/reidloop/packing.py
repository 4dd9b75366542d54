"""A folder or an archive, as a stream of bytes. A folder is never copied to disk on the way."""

import io
import os
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from reidloop.errors import ReidloopError

CHUNK_BYTES = 2**20
OnProgress = Callable[[int, int], None]  # bytes sent, and bytes in all


def stream(path: Path, on_progress: OnProgress | None = None) -> Iterator[bytes]:
    if path.is_dir():
        return _tar(path, on_progress or (lambda sent, total: None))
    if not path.is_file():
        raise ReidloopError(f"{path} is neither a folder nor an archive.")
    if not path.stat().st_size:  # an empty body would ask for the retained upload
        raise ReidloopError(f"{path} is empty.")
    return _file(path, on_progress or (lambda sent, total: None))


def _file(path: Path, on_progress: OnProgress) -> Iterator[bytes]:
    total = path.stat().st_size
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
            on_progress(file.tell(), total)


def size_of(path: Path) -> int:
    """Of a folder's files, without the tar around them."""
    return sum(_sizes(path).values()) if path.is_dir() else path.stat().st_size


def _sizes(root: Path) -> dict[Path, int]:
    paths = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        if here != root and here.is_symlink() and any(map(here.samefile, here.parents)):
            raise ReidloopError(f"The link {here} leads back to a folder above it. Remove it.")
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        paths += [Path(folder, name) for name in names if not name.startswith(".")]
    return {path: path.stat().st_size for path in sorted(paths) if path.is_file()}


def _tar(root: Path, on_progress: OnProgress) -> Iterator[bytes]:
    """The same files give the same bytes, which resuming relies on."""
    sizes = _sizes(root)
    sent, total, buffer = 0, sum(sizes.values()), io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w|") as tar:
        for path, size in sizes.items():
            member = tarfile.TarInfo(path.relative_to(root).as_posix())
            member.size = size
            with path.open("rb") as file:
                tar.addfile(member, file)
            tar.members.clear()  # type: ignore[attr-defined]
            sent += size
            if buffer.tell() >= CHUNK_BYTES:
                yield buffer.getvalue()
                buffer.seek(0)
                buffer.truncate()
                on_progress(sent, total)
    yield buffer.getvalue()
    on_progress(total, total)
