"""Letting go of what stages left for each other."""

from sqlalchemy import ColumnElement, delete
from sqlalchemy.orm import Session

from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Artifact
from reidloop_services.objects.trash import discard, empty_trash, undeleted
from reidloop_services.storage import keys


def discard_artifacts(session: Session, *conditions: ColumnElement[bool]) -> None:
    discard(session, *session.scalars(delete(Artifact).where(*conditions).returning(Artifact.key)))


def adopt_artifact(session: Session, job_id: str, name: str) -> str:
    """Hand the object over to the caller's row, so that the purge leaves it."""
    artifact = session.get_one(Artifact, (job_id, name))
    session.delete(artifact)
    return artifact.key


def run_deletion(attempt: Attempt) -> None:
    """A stage that ends when the objects that its job discarded are gone, or the store has refused them."""
    empty_trash(attempt.context)
    with attempt.finish() as (session, stage):
        owner = stage.job.domain_id or stage.job.gallery_id
        if left := sum(keys.owner_of(key) == owner for key in undeleted(session)):
            stage.details = {"undeleted_objects": left}
