"""An archive with some of its people alone."""

import posixpath
import shutil
import zipfile
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import IO

from reidloop_engine.data.archives import Files
from reidloop_engine.data.images import MAX_BYTES
from reidloop_engine.data.listing import Row
from reidloop_engine.data.manifest import write_manifest
from reidloop_engine.errors import DataError

MANIFEST = "manifest.csv"


def repack(
    files: Files,
    rows: Iterable[Row],
    target: IO[bytes],
    captured_at: Mapping[str, datetime] | None = None,
    uncut: Iterable[str] = (),
) -> None:
    """A zip of these rows' images in order, with a manifest: fewer folders might read as another layout.

    Files that the layout passed over are left out, since nothing says whom they show.
    """
    written, kept = set(), []
    with zipfile.ZipFile(target, "w") as archive:
        for row in rows:
            if posixpath.basename(row.path).lower() == MANIFEST:
                continue
            if row.path not in written:
                try:
                    archive.writestr(row.path, files[row.path].read(MAX_BYTES))
                except DataError:  # ingest would reject it
                    continue
                written.add(row.path)
            kept.append(row)
        for path in sorted(uncut):
            with files[path].open() as source, archive.open(path, "w", force_zip64=True) as copy:
                shutil.copyfileobj(source, copy)
        archive.writestr(MANIFEST, write_manifest(kept, captured_at))
    target.seek(0)
