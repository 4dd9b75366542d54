"""Uploaded videos, from their arrival until their crops have joined the upload's archive."""

import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Self

from pydantic import BaseModel, Field, field_validator
from sqlalchemy import ForeignKey, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from reidloop_engine.data.archives import ARCHIVE_FAULTS, Files, open_source
from reidloop_engine.data.listing import Listing, Rejected, Row
from reidloop_engine.data.manifest import read_manifest
from reidloop_engine.errors import DataError
from reidloop_engine.video.cutting import copy_crops, joined, save_manifest
from reidloop_engine.video.recordings import Footage, Recording
from reidloop_services.core.db.base import Base, Json, new_id
from reidloop_services.core.objects import discard, empty_trash
from reidloop_services.core.personal_data import Held, Kind, PersonalData
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import Store
from reidloop_services.jobs.attempt import Attempt, StoppedError
from reidloop_services.sites.tables import Upload

FORMAT = 1
DESCRIPTION = "recording.json"

# Those on the upload as a whole lie in its archive, since they may name the people of its ready crops.
# An erasure that rewrites the archive leaves the file out.
FILE = "findings.json"

VIDEOS = Kind(
    "videos",
    "Whole frames, which show bystanders, to cut crops from; then the crops until ingest reads them",
    "The video's crops are stored, or the upload's deadline passes",
)


class Video(Base):
    """Or a sequence of frames. The row lasts as long as the upload, for the report of each later ingest."""

    __tablename__ = "videos"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    upload_id: Mapped[str] = mapped_column(ForeignKey("uploads.id", ondelete="CASCADE"), index=True)
    number: Mapped[int]
    path: Mapped[str]  # in the upload
    has_boxes: Mapped[bool]  # a MOT file came with it, so it needs no detector
    key: Mapped[str | None]  # None once it is cut
    crops_key: Mapped[str | None]  # from then until ingest has joined them to the archive
    findings: Mapped[Json | None]


def videos_of(session: Session, upload_id: str) -> Sequence[Video]:
    return session.scalars(select(Video).where(Video.upload_id == upload_id).order_by(Video.number)).all()


def waiting(session: Session, domain_id: str) -> Sequence[Video]:
    """Those whose people nobody can list yet: not cut, or cut and not yet read by ingest."""
    held = Video.key.is_not(None) | Video.crops_key.is_not(None)
    return session.scalars(select(Video).join(Upload).where(Upload.domain_id == domain_id, held)).all()


# The objects that footage passes through. Each is a zip.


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


# What an upload's report must say of its videos.


class Findings(Versioned):
    warnings: list[str] = Field(default_factory=list)
    rejected: list[Rejected] = Field(default_factory=list)

    @classmethod
    def of(cls, listing: Listing) -> Self:
        return cls(warnings=listing.warnings, rejected=listing.rejected)

    def as_listing(self, layout: str) -> Listing:
        return Listing(layout, warnings=self.warnings, rejected=self.rejected)


def findings_of(layout: str, videos: Iterable[Video], files: Files) -> Listing:
    whole = Findings.model_validate_json(files[FILE].load()) if FILE in files else Findings()
    each = [Findings.model_validate(video.findings or {}) for video in videos]
    first, *rest = (one.as_listing(layout) for one in (whole, *each))
    return joined(first, rest)


# Taking an archive of footage apart, so that each video can be fetched, cut and deleted alone.


def split_footage(attempt: Attempt, upload: Upload, files: Files, footage: Footage) -> None:
    """What stays as the archive is a manifest, with any ready crops. The loser of a race changes nothing."""
    folder = attempt.key(keys.upload(upload.domain_id, upload.id), f"{new_id()}/")
    videos = []
    for number, recording in enumerate(footage.recordings, 1):
        video = Video(upload_id=upload.id, number=number, path=recording.path, has_boxes=bool(recording.mot))
        try:
            store_recording(attempt.store, f"{folder}video-{number}", recording, files)
            video.key = f"{folder}video-{number}"
        except ARCHIVE_FAULTS as fault:
            damaged = Rejected(recording.path, f"damaged inside the archive ({fault})")
            video.findings = Findings(rejected=[damaged]).model_dump()
        videos.append(video)
    with new_zip(attempt.store, f"{folder}archive") as archive:
        copy_crops(footage.listing.rows, files, archive.writestr)
        save_manifest(footage.listing.rows, archive.writestr)
        archive.writestr(FILE, Findings.of(footage.listing).model_dump_json())
    with attempt.write() as (session, _):
        current = session.get(Upload, upload.id)
        if current and current.archive_key == upload.archive_key:
            discard(session, current.archive_key)
            current.archive_key, current.footage_layout = f"{folder}archive", footage.listing.layout
            session.add_all(videos)
        else:
            discard(session, folder)
    empty_trash(attempt.context)


# Saving what the detector has found, so that a later attempt at a video goes on from there.


class Checkpoints:
    """Keeps the journal of detections as an artifact, and starts `file` with the last one that was kept."""

    def __init__(self, attempt: Attempt, folder: str, name: str, file: IO[bytes]) -> None:
        self._attempt, self._folder, self._name, self.file = attempt, folder, name, file
        if saved := attempt.artifacts.get(name):
            with attempt.store.open(saved) as source:
                shutil.copyfileobj(source, file)
        self._saved_bytes, self._saved_at = file.tell(), time.monotonic()
        file.seek(0)

    def after_frame(self, share: float) -> None:
        attempt = self._attempt
        attempt.progress(share)
        attempt.saves_before_stopping = True
        is_due = time.monotonic() - self._saved_at >= attempt.settings.checkpoint_seconds
        if (is_due or attempt.asked_to_stop) and self.file.tell() > self._saved_bytes:
            self._save()
        if attempt.asked_to_stop:
            raise StoppedError

    def _save(self) -> None:
        attempt, size = self._attempt, self.file.tell()
        key = attempt.key(self._folder, f"detections-{size}")
        self.file.seek(0)
        attempt.store.put(key, self.file)
        self.file.seek(size)
        with attempt.write() as (session, _):
            attempt.keep(session, self._name, key)
        self._saved_bytes, self._saved_at = size, time.monotonic()


# Joining the videos' crops to the upload's archive, which is then like any upload of tracks.


def join_crops(attempt: Attempt, upload_id: str) -> None:
    """Once every video is cut. If an erasure changes one of the parts meanwhile, it looks again."""
    while True:
        with attempt.db.read() as session:
            upload, videos = session.get_one(Upload, upload_id), videos_of(session, upload_id)
        parts = [key for key in (upload.archive_key, *(video.crops_key for video in videos)) if key]
        if len(parts) < 2 or any(video.key for video in videos):
            return
        key = attempt.key(keys.upload(upload.domain_id, upload.id), f"{new_id()}/archive")
        _store_joined(attempt, parts, key)
        with attempt.write() as (session, _):
            upload, videos = session.get_one(Upload, upload_id), videos_of(session, upload_id)
            if {upload.archive_key, *(video.crops_key for video in videos)}.issuperset(parts):
                discard(session, *parts)
                upload.archive_key = key
                for video in videos:
                    video.crops_key = None
            else:
                discard(session, key)
        empty_trash(attempt.context)


def _store_joined(attempt: Attempt, parts: list[str], key: str) -> None:
    rows: list[Row] = []
    with new_zip(attempt.store, key) as archive:
        for part in parts:
            with open_archive(attempt.store, part) as files:
                own = read_manifest(files).rows
                copy_crops(own, files, archive.writestr)
                rows += own
                if FILE in files:
                    archive.writestr(FILE, files[FILE].load())
        save_manifest(rows, archive.writestr)


class Videos(PersonalData):
    left_out = (Video,)  # raw footage
    objects = (Video.key, Video.crops_key)
    kinds = (VIDEOS,)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        for video, upload in session.execute(select(Video, Upload).join(Upload)):
            for key, count in ((video.key, 1), (video.crops_key, 0)):
                if key:
                    yield Held(VIDEOS, upload.domain_id, key, upload.retained_until, count)
