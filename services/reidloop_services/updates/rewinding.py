"""Sending an update back to an earlier stage. A stage that is running loses its fence, and is killed."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import product

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from reidloop_services.domains.tables import EvaluationSet, Memory
from reidloop_services.jobs import transitions
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job, Stage
from reidloop_services.models.tables import Version
from reidloop_services.updates.companions import borrowed_by
from reidloop_services.updates.job import (
    ARCHIVE,
    EVALUATE,
    EVALUATION_SETS,
    INGEST,
    MEMORIES,
    UPDATE,
    Evaluated,
)
from reidloop_services.updates.plan import Plan
from reidloop_services.updates.purge import discard_unpublished_memories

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
    """Ingest reads the list of erasures as it starts."""
    own = select(Stage).join(Job).where(Job.domain_id == domain_id)
    running = session.scalars(own.where(Stage.name == INGEST.name, Stage.state == "running")).all()
    for stage in running:
        transitions.requeue(stage)
    return [stage.job_id for stage in running]


def _unfinished_updates(session: Session) -> Sequence[Job]:
    """Those that are active, or that keep something for a retry or until their purge."""
    unfinished = Job.state.in_(ACTIVE) | exists().where(Artifact.job_id == Job.id)
    return session.scalars(select(Job).where(UPDATE.jobs, unfinished)).all()


def _run_again(job: Job, names: Sequence[str]) -> None:
    for stage in (stage for stage in job.stages if stage.name in names and stage.state != "skipped"):
        if stage.name == EVALUATE.name and stage.part:  # the first part will hand out what is then due
            transitions.end_stage(stage, "skipped")
        elif stage.state in ("running", "succeeded"):
            transitions.requeue(stage)
        stage.progress = 0.0
