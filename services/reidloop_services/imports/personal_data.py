"""Listing what an import holds, and taking erased people out of its archive."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_engine.data.archives import Files
from reidloop_engine.data.listing import Listing
from reidloop_engine.errors import DataError
from reidloop_engine.video.recordings import Footage
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.personal_data import Erasing, Held, Kind, PersonalData, Place
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.erased.archives import Archive, Rewritten, give_up, strip
from reidloop_services.erased.people import erased_people
from reidloop_services.erased.personal_data import HAS_EXAMPLES, Mentions, examples_in
from reidloop_services.galleries.personal_data import RETENTION, expiry
from reidloop_services.galleries.tables import Gallery, GalleryItem, ImportedItem
from reidloop_services.imports.job import ENROL, IMPORT
from reidloop_services.imports.reading import files_of_footage, footage_in, list_crops, with_whole_tracks
from reidloop_services.jobs.attempt import Attempt, discard_artifacts
from reidloop_services.jobs.idempotency import KeyedRequest, forget_bodies, free_key
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job

ARCHIVES = Kind(
    "import_archives",
    "Imports as they were sent, and the crops of their videos",
    "The import succeeds, or its deadline passes. Videos go once they are cut",
)
DIGESTS = Kind("import_digests", "Digests of imported items, so that no import enrols them again", RETENTION)
UNFINISHED = "The archive of an unfinished import may hold these images until it is deleted."


def strip_import(attempt: Attempt, job_id: str) -> Archive | None:
    """The archive as it is now, if there is one. An erasure binds only imports that came before it."""

    def find(session: Session) -> Archive | None:
        job, artifact = session.get_one(Job, job_id), session.get(Artifact, (job_id, "archive"))
        if artifact is None or job.gallery_id is None:
            return None
        erased = erased_people(session, job.gallery_id, job.number)
        enrolled = ENROL.output_of(job).enrolled
        request = IMPORT.request_of(job)

        def footage(files: Files) -> Footage | None:
            return None if enrolled else footage_in(files, request)

        def listing(files: Files) -> Listing:
            found = footage(files)
            return with_whole_tracks(found.listing, request) if found else list_crops(files, request)

        def uncut(files: Files) -> set[str]:
            return files_of_footage(files, found) if (found := footage(files)) else set()

        return Archive(artifact.key, keys.imports(job.gallery_id), erased, listing, enrolled, uncut=uncut)

    def adopt(session: Session, rewritten: Rewritten) -> None:
        session.get_one(Artifact, (job_id, "archive")).key = rewritten.key
        job = session.get_one(Job, job_id)
        progress = ENROL.output_of(job).model_copy(update={"enrolled": rewritten.enrolled})
        ENROL.record(job.stage(ENROL.name), progress)
        job.request = (
            IMPORT.request_of(job).for_rewritten("video" if rewritten.has_uncut else None).model_dump()
        )
        forget_bodies(session, KeyedRequest.job_id == job_id)

    return strip(attempt, find, adopt)


def retained_imports(session: Session, gallery_id: str) -> Sequence[Job]:
    own = select(Job).join(Artifact).where(Job.gallery_id == gallery_id, Artifact.name == "archive")
    return session.scalars(own).all()


def expire_imports(context: Context) -> None:
    oldest = now() - timedelta(days=context.settings.upload_retention_days)
    due = select(Job.id).where(IMPORT.jobs, Job.state.not_in(ACTIVE))
    if context.settings.keep_photographs:
        due = due.where(Job.created_at < oldest)
    with context.db.write() as session:
        discard_artifacts(session, Artifact.job_id.in_(due))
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
        kept = timedelta(days=settings.upload_retention_days)
        for key, job in session.execute(select(Artifact.key, Job).join(Job).where(IMPORT.jobs)).all():
            yield Held(ARCHIVES, job.gallery_id, key, job.created_at + kept)
        imported = select(GalleryItem.gallery_id, func.max(GalleryItem.created_at), func.count()).join(
            ImportedItem
        )
        for gallery_id, newest, count in session.execute(imported.group_by(GalleryItem.gallery_id)).all():
            yield Held(DIGESTS, gallery_id, None, expiry(session.get_one(Gallery, gallery_id), newest), count)

    def may_hold(self, session: Session, place: Place, since_job: int) -> bool:
        return any(job.number > since_job for job in retained_imports(session, place.id))

    def erase(self, session: Session, erasing: Erasing) -> None:
        if erasing.people:
            erasing.removed["upload_images"] = 0
        if erasing.item_ids:
            for job in session.scalars(
                select(Job).where(Job.gallery_id == erasing.place.id, HAS_EXAMPLES)
            ).all():
                forget_examples(job)
            if retained_imports(session, erasing.place.id):
                erasing.notes.append(UNFINISHED)

    def rewrite(self, attempt: Attempt, place_id: str, erasure_id: int) -> None:
        with attempt.db.read() as session:
            earlier = [job for job in retained_imports(session, place_id) if job.number < attempt.job.number]
        for job in earlier:
            try:
                strip_import(attempt, job.id)
            except DataError:
                with attempt.write() as (session, _):
                    give_up(session, Job.id == job.id, erasure_id)
                    discard_artifacts(session, Artifact.job_id == job.id)
                    forget_bodies(session, KeyedRequest.job_id == job.id)

    def restored(self, session: Session, failed_jobs: list[str]) -> None:
        for job in session.scalars(select(Job).where(IMPORT.jobs, Job.id.in_(failed_jobs))).all():
            if not ENROL.output_of(job).enrolled:  # or sending it again would enrol something twice
                free_key(session, job.id)
