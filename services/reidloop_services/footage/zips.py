"""The objects that footage passes through. Each is a zip."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel, field_validator

from reidloop_engine.data.archives import Files, open_source
from reidloop_engine.errors import DataError
from reidloop_engine.video.recordings import Recording
from reidloop_services.storage.store import Store

FORMAT = 1
DESCRIPTION = "recording.json"


class Versioned(BaseModel):
    format: int = FORMAT

    @field_validator("format")
    @classmethod
    def _known(cls, format: int) -> int:
        if format > FORMAT:
            raise DataError(f"This upload's videos have format {format}. Upgrade reidloop to read them.")
        return format


class Description(Versioned):
    recording: Recording


@contextmanager
def new_zip(store: Store, key: str) -> Iterator[zipfile.ZipFile]:
    """Stored if the block ends well."""
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w") as archive:
            yield archive
        file.seek(0)
        store.put(key, file)


@contextmanager
def open_archive(store: Store, key: str) -> Iterator[Files]:
    with store.open(key) as file, open_source(file) as files:
        yield files


def store_recording(store: Store, key: str, recording: Recording, files: Files) -> None:
    with new_zip(store, key) as archive:
        archive.writestr(DESCRIPTION, Description(recording=recording).model_dump_json())
        for path in recording.paths:
            with files[path].open() as source, archive.open(path, "w", force_zip64=True) as target:
                shutil.copyfileobj(source, target)


def recording_in(files: Files) -> Recording:
    return Description.model_validate_json(files[DESCRIPTION].load()).recording
