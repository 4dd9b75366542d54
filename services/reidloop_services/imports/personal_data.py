from collections.abc import Iterator
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_engine.errors import DataError
from reidloop_services.declaration import Erasing, Held, Kind, PersonalData, Place
from reidloop_services.erased.archives import give_up
from reidloop_services.erased.personal_data import HAS_EXAMPLES
from reidloop_services.galleries.personal_data import RETENTION, expiry
from reidloop_services.galleries.tables import Gallery, GalleryItem, ImportedItem
from reidloop_services.idempotency.forgetting import forget_bodies, free_key
from reidloop_services.idempotency.tables import KeyedRequest
from reidloop_services.imports.archives import expire_imports, forget_examples, retained_imports, strip_import
from reidloop_services.imports.job import ENROL, IMPORT
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.settings import Settings

ARCHIVES = Kind(
    "import_archives",
    "Imports as they were sent, and the crops of their videos",
    "The import succeeds, or its deadline passes. Videos go once they are cut",
)
DIGESTS = Kind("import_digests", "Digests of imported items, so that no import enrols them again", RETENTION)
UNFINISHED = "The archive of an unfinished import may hold these images until it is deleted."


class Imports(PersonalData):
    backed_up = (ImportedItem,)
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
