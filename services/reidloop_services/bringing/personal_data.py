from collections.abc import Iterator
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.bringing.job import BRINGING
from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.declaration import Held, Kind, PersonalData
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job
from reidloop_services.settings import Settings

FILES = Kind(
    "brought_models",
    "Models from elsewhere that are not yet versions. A checkpoint may have a classifier row for each person",
    "The model becomes a version, it is refused, or its deadline passes",
)


def expire_files(context: Context) -> None:
    oldest = now() - timedelta(days=context.settings.upload_retention_days)
    due = select(Job.id).where(BRINGING.jobs, Job.state.not_in(ACTIVE), Job.created_at < oldest)
    with context.db.write() as session:
        discard_artifacts(session, Artifact.job_id.in_(due))


class BroughtModels(PersonalData):
    kinds = (FILES,)
    expiries = (expire_files,)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        files = select(Artifact.key, Job.created_at).join(Job).where(BRINGING.jobs)
        for key, sent_at in session.execute(files).all():
            yield Held(FILES, key=key, deadline=sent_at + timedelta(days=settings.upload_retention_days))
