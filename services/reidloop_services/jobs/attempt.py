"""One run of a stage, and the artifacts that stages leave for each other.

An attempt's writes count only while it holds the lease.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.objects import discard, empty_trash, undeleted
from reidloop_services.core.storage import keys
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.scheduler import Lease, held_stage
from reidloop_services.jobs.tables import Artifact, Job, Stage, StageState

PROGRESS_SECONDS = 1.0


class LeaseLostError(Exception):
    """The job was cancelled, or the stage went to another worker."""


class StoppedError(Exception):
    """The worker is stopping, and the stage has saved its work."""


class Attempt:
    def __init__(self, context: Context, lease: Lease) -> None:
        self.context, self.lease = context, lease
        self.db, self.store, self.settings = context.db, context.store, context.settings
        with self.db.read() as session:
            self.stage = self.fence(session)  # both as they were when the attempt began
            self.job: Job = self.stage.job
            session.refresh(self.job, ["stages"])
            artifacts = session.scalars(select(Artifact).where(Artifact.job_id == lease.job_id))
            self.artifacts = {artifact.name: artifact.key for artifact in artifacts}
        # A stage that sets the first is not killed when its worker stops. It must watch the second.
        self.saves_before_stopping = self.asked_to_stop = False
        self._first_progress: tuple[float, float] | None = None
        self._reported_at = 0.0

    def fence(self, session: Session) -> Stage:
        if stage := held_stage(session, self.lease):
            return stage
        raise LeaseLostError

    @contextmanager
    def write(self) -> Iterator[tuple[Session, Stage]]:
        with self.db.write() as session:
            yield session, self.fence(session)

    @contextmanager
    def finish(self, state: StageState = "succeeded") -> Iterator[tuple[Session, Stage]]:
        """The one transaction that publishes the stage's results and ends it."""
        with self.write() as (session, stage):
            yield session, stage
            scheduler.end_stage(stage, state)

    def key(self, prefix: str, name: str) -> str:
        """A key that no other attempt writes to."""
        part = f"{self.stage.part}/" if self.stage.part else ""
        return f"{prefix}{self.lease.job_id}/{self.lease.stage}-{self.lease.attempt}/{part}{name}"

    def keep(self, session: Session, name: str, key: str) -> None:
        """Record an artifact, in place of any earlier one of that name."""
        if earlier := session.get(Artifact, (self.lease.job_id, name)):
            discard(session, earlier.key)
        session.merge(Artifact(job_id=self.lease.job_id, name=name, stage=self.lease.stage, key=key))

    def progress(self, share: float, **details: object) -> None:
        moment = monotonic()
        # The rate counts from the first report, which leaves out start-up and resumed work.
        began, first_share = self._first_progress = self._first_progress or (moment, share)
        if moment - self._reported_at < PROGRESS_SECONDS:
            return
        self._reported_at = moment
        with self.write() as (_, stage):
            stage.progress = min(1.0, share)
            stage.details = stage.details | details
            if share > first_share:
                stage.eta_seconds = round(max(0, 1 - share) * (moment - began) / (share - first_share), 1)


# Letting go of what stages left for each other.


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
