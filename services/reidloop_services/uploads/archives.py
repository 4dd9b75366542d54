"""An upload to a site or a gallery: how its archive and its videos are kept, read and deleted.

Its job takes the videos out (unpack.py), cuts each into crops (cut.py), and removes erased people
(erasing.py). An update then ingests the archive of crops that is left, and an import enrols it.
"""

import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import IO, Any, Self

from pydantic import BaseModel, Field, field_validator
from sqlalchemy import ColumnElement, ForeignKey, delete, exists, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from reidloop_engine.data.archives import Files, open_source
from reidloop_engine.data.layouts import OF_FOOTAGE, list_gallery_images, list_images
from reidloop_engine.data.listing import Listing, Rejected, Row, is_image
from reidloop_engine.data.manifest import find_manifest, read_manifest
from reidloop_engine.errors import DataError
from reidloop_engine.video.cutting import joined
from reidloop_engine.video.recordings import STRAY_IMAGES, Footage, Recording, find_footage, find_recordings
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Base, Json, new_id, now
from reidloop_services.core.objects import discard, stored
from reidloop_services.core.personal_data import Erasing, Held, Kind, PersonalData
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage.store import Store
from reidloop_services.erased.people import Erased, erased_people
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job, Stage
from reidloop_services.sites.schemas import Reading
from reidloop_services.sites.tables import Upload

FORMAT = 1
DESCRIPTION = "recording.json"
READING_STAGES = {"unpack", "ingest", "import"}

# Findings on the upload as a whole lie in its archive, since they may name the people of its ready crops.
# An erasure that rewrites the archive leaves the file out.
FINDINGS = "findings.json"

VIDEOS = Kind(
    "videos",
    "Whole frames, which show bystanders, to cut crops from; then the crops until they are read",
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
    crops_key: Mapped[str | None]  # from then until they have joined the archive
    findings: Mapped[Json | None]


def videos_of(session: Session, upload_id: str) -> Sequence[Video]:
    return session.scalars(select(Video).where(Video.upload_id == upload_id).order_by(Video.number)).all()


def waiting(session: Session, domain_id: str) -> Sequence[Video]:
    """Those whose people nobody can list yet: not cut, or cut and not yet read."""
    held = Video.key.is_not(None) | Video.crops_key.is_not(None)
    return session.scalars(select(Video).join(Upload).where(Upload.domain_id == domain_id, held)).all()


# Keeping an upload, from its arrival until its purge.


def new_upload(settings: Settings, **owner: str) -> Upload:
    return Upload(id=new_id(), retained_until=now() + timedelta(days=settings.upload_retention_days), **owner)


@contextmanager
def stored_upload(context: Context, content: IO[bytes], **owner: str) -> Iterator[tuple[Session, Upload]]:
    """Stores the archive, and gives the transaction in which the caller adds the row and starts the job."""
    upload = new_upload(context.settings, **owner)
    upload.archive_key = f"{upload.folder}archive"
    with stored(context, upload.archive_key, content) as session:
        upload.retained_until = now() + timedelta(days=context.settings.upload_retention_days)
        yield session, upload


def retained_uploads(session: Session, owner_id: str, *conditions: ColumnElement[bool]) -> Sequence[Upload]:
    own = select(Upload).where((Upload.domain_id == owner_id) | (Upload.gallery_id == owner_id))
    return session.scalars(own.where(Upload.archive_key.is_not(None), *conditions)).all()


def came_before(job_number: int) -> ColumnElement[bool]:
    """Selects the uploads that came before a job. Numbers follow the order of commits, unlike clocks."""
    return exists().where(Job.upload_id == Upload.id, Job.number < job_number)


def is_overdue(settings: Settings) -> ColumnElement[bool]:
    """Selects the uploads that are due to be purged. One that a job still works on waits for its end."""
    in_use = exists().where(Job.on_upload(Upload.id), Job.state.in_(ACTIVE))
    is_due = Upload.retained_until < now()
    if not settings.keep_photographs:
        # A deferred upload waits for an update that learns it, also after one that failed.
        succeeded, defers = Job.state == "succeeded", Job.request["defer"].as_boolean().is_(True)
        is_done_with = (succeeded & ~defers) | (~succeeded & (Job.upload_id == Upload.id))
        is_due |= exists().where(Job.on_upload(Upload.id), is_done_with)
    return Upload.purged_at.is_(None) & is_due & ~in_use


def discard_footage(session: Session, upload: Upload) -> None:
    """Deletes the archive, the videos, and whatever else lies in the upload's folder."""
    session.execute(delete(Video).where(Video.upload_id == upload.id))
    discard(session, upload.folder)
    upload.archive_key, upload.purged_at = None, upload.purged_at or now()


# Reading an upload's archive.


@dataclass(frozen=True)
class Archive:
    """An upload's archive as it is at one moment, how it is read, and who must not be in it."""

    upload: Upload
    key: str
    asked: Reading
    asked_for_whole_tracks: bool | None
    erased: Erased

    @property
    def reading(self) -> dict[str, Any]:
        """The keywords for the engine. An archive that was packed again has a manifest, which says all."""
        repacked = {"layout": "manifest", "pattern": None} if self.upload.sent_layout else {}
        return self.asked.keywords() | repacked

    def footage(self, files: Files) -> Footage | None:
        """Finds the recordings that are still inside it."""
        if self.upload.sent_layout or self.upload.enrolled:
            return None
        is_asked_for = self.asked.layout or self.asked.pattern
        if self.upload.gallery_id and not is_asked_for and _has_only_stray_videos(files):
            return None
        footage = find_footage(files, **self.reading)
        if footage and self.upload.gallery_id and find_manifest(files):
            with suppress(DataError):
                footage.listing.captured_at = read_manifest(files, with_times=True).captured_at
        return footage

    def crops(self, files: Files) -> Listing:
        """Lists its images, for a gallery in the order of enrolment."""
        if self.upload.gallery_id:
            listing = list_gallery_images(files, **self.reading)
            return _with_whole_tracks(listing) if self.has_whole_tracks(listing) else listing
        with suppress(DataError):  # a wrong choice of layout must neither hide a person nor cost the archive
            if (listing := list_images(files, **self.reading)).rows:
                return listing
        return list_images(files)

    def has_whole_tracks(self, listing: Listing) -> bool:
        """Whether an import makes one item of each track. A user's manifest gives one of each row."""
        if self.asked_for_whole_tracks is None:
            return (self.upload.sent_layout or listing.layout) != "manifest"
        return self.asked_for_whole_tracks


def archive_of(session: Session, upload_id: str | None, job: Job | None = None) -> Archive | None:
    """It is read as that job asks, or else by the latest choice that has not proved wrong."""
    upload = session.get(Upload, upload_id) if upload_id else None
    if upload is None or upload.archive_key is None:
        return None
    own = select(Job).where(Job.upload_id == upload.id, Job.stages.any(Stage.name.in_(READING_STAGES)))
    jobs = session.scalars(own.order_by(Job.number)).all()
    request = (job or ([one for one in jobs if not _failed_to_read(one)] or jobs)[-1]).request
    # A site keeps an erased person out for good. A gallery may enrol them again, with a later import.
    erased = erased_people(session, upload.owner_id, jobs[0].number if upload.gallery_id else 0)
    reading = Reading.model_validate(request)
    return Archive(upload, upload.archive_key, reading, request.get("whole_tracks"), erased)


def _failed_to_read(job: Job) -> bool:
    return any(stage.name in READING_STAGES and stage.state == "failed" for stage in job.stages)


def _has_only_stray_videos(files: Files) -> bool:
    """A gallery takes more arrangements of crops than a site does, and a stray video must not hide them."""
    found = [*find_recordings(files)]
    has_crops = find_manifest(files) or sum(map(is_image, files)) > len(found) + STRAY_IMAGES
    return bool(has_crops) and not any(one.mot or one.frames for one in found)


def _with_whole_tracks(listing: Listing) -> Listing:
    """Puts each track's rows together, all with its person id, so that an erasure takes them all."""
    groups: dict[object, list[Row]] = defaultdict(list)
    for place, row in enumerate(listing.rows):
        groups[row.track or place].append(row)
    rows: list[Row] = []
    for group in groups.values():
        person_id = next((row.person_id for row in group if row.person_id), "")
        rows += (row._replace(person_id=person_id) for row in sorted(group, key=lambda row: row.frame or 0))
    return replace(listing, rows=rows)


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
    """It lies in the zip that holds one video."""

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


# What an upload's report must say of its videos.


class Findings(Versioned):
    warnings: list[str] = Field(default_factory=list)
    rejected: list[Rejected] = Field(default_factory=list)

    @classmethod
    def of(cls, listing: Listing) -> Self:
        return cls(warnings=listing.warnings, rejected=listing.rejected)

    def as_listing(self, layout: str) -> Listing:
        return Listing(layout, warnings=self.warnings, rejected=self.rejected)


def findings_of(session: Session, upload: Upload, files: Files) -> Listing | None:
    """None unless the upload came with videos."""
    if (layout := upload.sent_layout) is None or layout not in OF_FOOTAGE:
        return None
    whole = Findings.model_validate_json(files[FINDINGS].load()) if FINDINGS in files else Findings()
    each = [Findings.model_validate(video.findings or {}) for video in videos_of(session, upload.id)]
    first, *rest = (one.as_listing(layout) for one in (whole, *each))
    return joined(first, rest)


class Videos(PersonalData):
    left_out = (Video,)  # raw footage
    objects = (Video.key, Video.crops_key)
    kinds = (VIDEOS,)
    erased_from = ("domain", "gallery")

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        for video, upload in session.execute(select(Video, Upload).join(Upload)):
            for key, count in ((video.key, 1), (video.crops_key, 0)):
                if key:
                    yield Held(VIDEOS, upload.owner_id, key, upload.retained_until, count)
        journals = select(Artifact.key, Upload).select_from(Artifact).join(Job).join(Upload)
        for key, upload in session.execute(journals.where(Artifact.name.startswith("detections-"))):
            yield Held(VIDEOS, upload.owner_id, key, upload.retained_until, 0)

    def delete(self, session: Session, erasing: Erasing) -> None:
        """The place's jobs outlive it, and forget its videos' names. A site's have no owner by now."""
        is_its = (Job.gallery_id == erasing.place.id) | (Job.domain_id.is_(None) & Job.gallery_id.is_(None))
        for stage in session.scalars(select(Stage).join(Job).where(is_its, Stage.name == "cut")).all():
            stage.output = stage.output and stage.output | {"video": ""}
