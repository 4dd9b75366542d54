"""Sending an update back to an earlier stage, after an erasure or for a retry.

A stage that is running loses its fence, and is killed.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import product

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from reidloop_services.core.errors import ConflictError
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import discard_artifacts
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job, Stage
from reidloop_services.models.service import live_number
from reidloop_services.models.tables import Version
from reidloop_services.sites.tables import EvaluationSet, Memory, Upload
from reidloop_services.updates.job import (
    ARCHIVE,
    EVALUATE,
    EVALUATION_SETS,
    INGEST,
    MEMORIES,
    PARENT,
    PUBLISH,
    UNPACK,
    UPDATE,
    Evaluated,
    Plan,
)
from reidloop_services.updates.joint import borrowed_by, companions_of, require_idle_uploads
from reidloop_services.updates.stages.purge import discard_unpublished_memories

IS_CHECKPOINT = Artifact.name.startswith("checkpoint-") | (Artifact.name == "resume")


def has_version(session: Session, job: Job) -> bool:
    return bool(session.scalar(select(exists().where(Version.job_id == job.id))))


def rewind(session: Session, job: Job, stages: Sequence[str]) -> None:
    """A job that has stopped stays stopped; its retry starts at the first of `stages`."""
    job.plan = None
    discard_artifacts(session, Artifact.job_id == job.id, Artifact.stage.in_(stages))
    discard_unpublished_memories(session, Memory.job_id == job.id)
    EVALUATE.record(job.stage(EVALUATE.name), Evaluated())
    _run_again(job, stages)


def undo_learning(session: Session, changed: Collection[str]) -> tuple[Counter[str], list[str]]:
    """Delete what updates hold of people who have left the memories and uploads with these ids.

    A checkpoint has a classifier row for each person, replayed ones too. Gives what went, and the jobs
    that were rewound.
    """
    removed, rewound = Counter[str](), []
    for job in _unfinished_updates(session):
        own = Artifact.job_id == job.id
        trains = job.upload_id in changed and session.get(Artifact, (job.id, "train")) is not None
        replays = job.plan and any(entry.memory_id in changed for entry in Plan.of(job).domains)
        if not (trains or replays or any(one in changed for one in borrowed_by(session, job))):
            continue
        removed["training_packs"] += trains
        removed["checkpoints"] += len(session.scalars(select(Artifact.key).where(own, IS_CHECKPOINT)).all())
        stages = UPDATE.outdated_by(ARCHIVE if trains else MEMORIES)
        if has_version(session, job) or job.state == "succeeded":  # it will not make them again
            discard_artifacts(session, own, Artifact.stage.in_(stages))
        else:
            rewind(session, job, stages)
            rewound.append(job.id)
    return removed, rewound


def forget_scores(session: Session, changed: Collection[str]) -> list[str]:
    """Have the updates that the gate has yet to judge evaluate again, for the sets among these ids."""
    rewound = []
    sets = session.scalars(select(EvaluationSet.id).where(EvaluationSet.id.in_(changed))).all()
    for set_id, job in product(sets, _unfinished_updates(session)):
        stage, evaluated = job.stage(EVALUATE.name), EVALUATE.output_of(job)
        rest = evaluated.without(set_id)
        is_running = any(one.name == EVALUATE.name and one.state == "running" for one in job.stages)
        if (rest != evaluated or is_running) and not has_version(session, job):
            EVALUATE.record(stage, rest)
            _run_again(job, UPDATE.outdated_by(EVALUATION_SETS))
            rewound.append(job.id)
    return rewound


def restart_ingests(session: Session, domain_id: str) -> list[str]:
    """Ingest reads the list of erasures as it starts, and the unpack stage may be copying the person."""
    own = select(Stage).join(Job).where(Job.domain_id == domain_id)
    running = session.scalars(
        own.where(Stage.name.in_((UNPACK.name, INGEST.name)), Stage.state == "running")
    ).all()
    for stage in running:
        scheduler.requeue(stage)
    return [stage.job_id for stage in running]


def _unfinished_updates(session: Session) -> Sequence[Job]:
    """Those that are active, or that keep something for a retry or until their purge."""
    unfinished = Job.state.in_(ACTIVE) | exists().where(Artifact.job_id == Job.id)
    return session.scalars(select(Job).where(UPDATE.jobs, unfinished)).all()


def _run_again(job: Job, names: Sequence[str]) -> None:
    for stage in (stage for stage in job.stages if stage.name in names and stage.state != "skipped"):
        if stage.name == EVALUATE.name and stage.part:  # the first part will hand out what is then due
            scheduler.end_stage(stage, "skipped")
        elif stage.state in ("running", "succeeded"):
            scheduler.requeue(stage)
        stage.progress = 0.0


# What an update must redo when it is retried.


def prepare_retry(session: Session, job: Job) -> None:
    require_idle_uploads(session, job.upload_id, borrowed_by(session, job))
    if UPDATE.only_deletion_is_left(job):
        return
    upload = session.get(Upload, job.upload_id) if job.upload_id else None
    if upload is None or upload.purged_at:
        raise ConflictError("upload_purged", "The job's upload has been deleted. Upload the site again.")
    if has_version(session, job):
        return
    companions_of(session, job)
    if job.plan is None:
        return
    another_may_publish = exists().where(Stage.name == PUBLISH.name, Stage.state.in_(ACTIVE))
    if Plan.of(job).parent != live_number(session) or session.scalar(select(another_may_publish)):
        # Work that started from a version that is no longer live could only be held at the gate.
        rewind(session, job, UPDATE.outdated_by(PARENT))
