"""Objects as files in a folder."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from reidloop_services.core.storage.store import MissingObjectError, RefusedDeletionError, Store, StoredObject


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root

    def prepare(self) -> None:
        self.root.mkdir(mode=0o700, exist_ok=True)

    def ping(self) -> None:
        tempfile.TemporaryFile(dir=self.root).close()

    def put(self, key: str, content: IO[bytes]) -> None:
        path = self.root / key
        descriptor, partial = self._create_beside(path)
        try:
            with os.fdopen(descriptor, "wb") as file:
                shutil.copyfileobj(content, file)
                file.flush()
                os.fsync(file.fileno())
            _rename_durably(Path(partial), path)
        except FileNotFoundError:  # its prefix was deleted, or it stalled and was taken for an orphan
            raise MissingObjectError(key) from None
        except BaseException:
            self._remove(Path(partial))
            raise

    def _create_beside(self, path: Path) -> tuple[int, str]:
        """Beside its object, a partial file goes with its prefix, and the search for orphans sees it."""
        while True:
            with suppress(FileNotFoundError):  # a deletion may prune the new folder while it is empty
                path.parent.mkdir(parents=True, exist_ok=True)
                return tempfile.mkstemp(".partial", dir=path.parent)

    def open(self, key: str) -> IO[bytes]:
        try:
            return (self.root / key).open("rb")
        except FileNotFoundError:
            raise MissingObjectError(key) from None

    def get(self, key: str) -> bytes:
        with self.open(key) as file:
            return file.read()

    def list(self, prefix: str) -> Iterator[StoredObject]:
        for folder, _, names in os.walk(self.root / prefix):
            # A Path for each of a gallery's crops would take most of the time.
            start = "".join(f"{part}/" for part in Path(folder).relative_to(self.root).parts)
            for name in names:
                with suppress(FileNotFoundError):
                    yield StoredObject(start + name, os.stat(f"{folder}/{name}").st_size)  # noqa: PTH116

    def delete(self, keys: Iterable[str]) -> None:
        refused = {}
        for key in keys:
            try:
                self._remove(self.root / key)
            except OSError as error:
                refused[key] = error.strerror or str(error)
        if refused:
            raise RefusedDeletionError(refused)

    def _remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # stops at the first folder that still holds something
            for folder in path.relative_to(self.root).parents[:-1]:
                (self.root / folder).rmdir()


def _rename_durably(partial: Path, path: Path) -> None:
    """Until its folder is synced, a power cut can undo the rename and keep the row that names the object."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        partial.replace(path)
        os.fsync(folder)
    finally:
        os.close(folder)
