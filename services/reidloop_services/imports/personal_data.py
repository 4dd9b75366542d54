"""Listing, erasing and purging what an import holds."""

from collections.abc import Iterator
from datetime import timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.objects import discard
from reidloop_services.core.personal_data import Erasing, Held, Kind, PersonalData, Place
from reidloop_services.core.settings import Settings
from reidloop_services.erased.personal_data import HAS_EXAMPLES, Mentions, examples_in
from reidloop_services.galleries.personal_data import RETENTION, expiry
from reidloop_services.galleries.tables import Gallery, GalleryItem, ImportedItem
from reidloop_services.imports.job import ENROL, IMPORT
from reidloop_services.jobs.attempt import Attempt, discard_artifacts
from reidloop_services.jobs.idempotency import free_key
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.sites.tables import Upload
from reidloop_services.uploads.archives import came_before, discard_footage, is_overdue, retained_uploads
from reidloop_services.uploads.erasing import strip_uploads

ARCHIVES = Kind(
    "import_archives",
    "Imports as they were sent, and the crops of their videos",
    "The import succeeds, or its deadline passes",
)
DIGESTS = Kind("import_digests", "Digests of imported items, so that no import enrols them again", RETENTION)
IMPORTS = select(Upload).where(Upload.gallery_id.is_not(None))
UNFINISHED = "The archive of an unfinished import may hold these images until it is deleted."


def purge_import(session: Session, upload: Upload) -> None:
    """Its job has the report, so the upload's row goes too."""
    discard_artifacts(session, Artifact.job_id.in_(select(Job.id).where(Job.upload_id == upload.id)))
    discard(session, upload.archive_key)  # one from before there were folders lies beside its own
    discard_footage(session, upload)
    session.delete(upload)


def expire_imports(context: Context) -> None:
    oldest = now() - timedelta(days=context.settings.upload_retention_days)
    with context.db.write() as session:
        for upload in session.scalars(IMPORTS.where(is_overdue(context.settings))).all():
            purge_import(session, upload)
        shown = (
            select(Job, Gallery.retention_days)
            .join(Gallery, Gallery.id == Job.gallery_id)
            .where(HAS_EXAMPLES)
        )
        for job, days in session.execute(shown).all():
            if job.created_at < oldest or (days and job.created_at < now() - timedelta(days=days)):
                forget_examples(job)


def forget_examples(job: Job) -> None:
    """They name a few of its people, as a warning may, and must not outlast those people's items."""
    shown = {one["person_id"] for one in examples_in(job.result)} - {""}
    job.result = Mentions(shown).out_of_report(job.result or {}) | {"examples": []}


class Imports(PersonalData):
    kinds = (ARCHIVES, DIGESTS)
    expiries = (expire_imports,)
    erased_from = ("gallery",)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        for upload in session.scalars(IMPORTS):
            yield Held(ARCHIVES, upload.gallery_id, upload.archive_key, upload.retained_until)
        imported = select(GalleryItem.gallery_id, func.max(GalleryItem.created_at), func.count()).join(
            ImportedItem
        )
        for gallery_id, newest, count in session.execute(imported.group_by(GalleryItem.gallery_id)).all():
            yield Held(DIGESTS, gallery_id, None, expiry(session.get_one(Gallery, gallery_id), newest), count)

    def may_hold(self, session: Session, place: Place, since_job: int) -> bool:
        return bool(retained_uploads(session, place.id, ~came_before(since_job)))

    def erase(self, session: Session, erasing: Erasing) -> None:
        if erasing.people:
            erasing.removed["upload_images"] = 0
        if erasing.item_ids:
            for job in session.scalars(
                select(Job).where(Job.gallery_id == erasing.place.id, HAS_EXAMPLES)
            ).all():
                forget_examples(job)
            if retained_uploads(session, erasing.place.id):
                erasing.notes.append(UNFINISHED)

    def rewrite(self, attempt: Attempt, place_id: str, erasure_id: int) -> None:
        strip_uploads(attempt, place_id, erasure_id, purge_import)

    def delete(self, session: Session, erasing: Erasing) -> None:
        session.execute(delete(Upload).where(Upload.gallery_id == erasing.place.id))

    def restored(self, session: Session, failed_jobs: list[str]) -> None:
        for job in session.scalars(select(Job).where(IMPORT.jobs, Job.id.in_(failed_jobs))).all():
            if not ENROL.output_of(job).enrolled:  # or sending it again would enrol something twice
                free_key(session, job.id)
        for upload in session.scalars(IMPORTS).all():
            purge_import(session, upload)
