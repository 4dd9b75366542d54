"""Taking erased people out of an import's archive."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.archives import Files
from reidloop_engine.data.listing import Listing
from reidloop_engine.video.recordings import Footage
from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.erased.archives import Archive, Rewritten, strip
from reidloop_services.erased.mentions import Mentions, examples_in
from reidloop_services.erased.people import erased_people
from reidloop_services.erased.personal_data import HAS_EXAMPLES
from reidloop_services.galleries.tables import Gallery
from reidloop_services.idempotency.forgetting import forget_bodies
from reidloop_services.idempotency.tables import KeyedRequest
from reidloop_services.imports.job import ENROL, IMPORT
from reidloop_services.imports.reading import files_of_footage, footage_in, list_crops, with_whole_tracks
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job
from reidloop_services.storage import keys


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
