"""Videos and folders that a command was given, as the files of one upload."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from reidloop_engine.data.sources import File, Files, normal_path, open_source

ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz")


@contextmanager
def open_paths(sources: Sequence[Path]) -> Iterator[Files]:
    """By their paths below the folder that holds them all. A video or a folder brings its MOT file."""
    paths = [Path(os.path.normpath(source.absolute())) for source in sources]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    files: Files = {}
    with ExitStack() as stack:
        for path in paths:
            alone = path.is_file() and not path.name.lower().endswith(ARCHIVE_SUFFIXES)
            mot = path.with_suffix(".txt") if alone else Path(f"{path}.txt")
            for one in filter(Path.is_file, [path, mot] if alone else [mot]):
                files[_name(one, root)] = File(one.stat().st_size, partial(_open, one))
            if not alone:
                folder = f"{_name(path, root)}/" if len(paths) > 1 or mot.is_file() else ""
                inside = stack.enter_context(open_source(path))
                files |= {folder + name: file for name, file in inside.items()}
        yield files


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _name(path: Path, root: Path) -> str:
    return normal_path(os.fsencode(path.relative_to(root)).decode(errors="replace"))
