"""Sending an update back to an earlier stage. A stage that is running loses its fence, and is killed."""

from collections import Counter
from collections.abc import Collection, Sequence

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from reidloop_services.domains.tables import Memory
from reidloop_services.jobs import transitions
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job, Stage
from reidloop_services.models.tables import Version
from reidloop_services.privacy.purge import discard_unpublished_memories
from reidloop_services.updates.plan import Plan

FROM_TRAIN = ("train", "evaluate", "condense", "publish")
FROM_INGEST = ("ingest", "style", *FROM_TRAIN)
IS_CHECKPOINT = Artifact.name.startswith("checkpoint-") | (Artifact.name == "resume")


def has_version(session: Session, job: Job) -> bool:
    return bool(session.scalar(select(exists().where(Version.job_id == job.id))))


def rewind(session: Session, job: Job, stages: Sequence[str]) -> None:
    """A job that has stopped stays stopped; its retry starts at the first of `stages`."""
    job.plan = None
    discard_artifacts(session, Artifact.job_id == job.id, Artifact.stage.in_(stages))
    discard_unpublished_memories(session, Memory.job_id == job.id)
    job.stage("evaluate").details = {}
    for name in stages:
        _run_again(job.stage(name))


def undo_learning(
    session: Session, memory_ids: Collection[str], upload_ids: Collection[str] = ()
) -> tuple[Counter[str], list[str]]:
    """Delete what updates hold of people who have left these memories, or these uploads' training sets.

    A checkpoint has a classifier row for each person, replayed ones too. Gives what went, and the jobs
    that were rewound.
    """
    removed, rewound = Counter[str](), []
    for job in _unfinished_updates(session):
        own = Artifact.job_id == job.id
        trains = job.upload_id in upload_ids and session.get(Artifact, (job.id, "train")) is not None
        replays = job.plan and any(entry.memory_id in memory_ids for entry in Plan.of(job).domains)
        if not (trains or replays):
            continue
        removed["training_packs"] += trains
        removed["checkpoints"] += len(session.scalars(select(Artifact.key).where(own, IS_CHECKPOINT)).all())
        stages = FROM_INGEST if trains else FROM_TRAIN
        if has_version(session, job):  # nothing reads them again; they only wait for the purge
            discard_artifacts(session, own, Artifact.stage.in_(stages))
        else:
            rewind(session, job, stages)
            rewound.append(job.id)
    return removed, rewound


def forget_scores(session: Session, set_id: str) -> list[str]:
    """Have the updates that the gate has yet to judge evaluate again. Gives those jobs."""
    rewound = []
    for job in _unfinished_updates(session):
        evaluate = job.stage("evaluate")
        used = any(set_id in scores for scores in evaluate.details.values())
        if (used or evaluate.state == "running") and not has_version(session, job):
            evaluate.details = {
                subject: {other: scores for other, scores in by_set.items() if other != set_id}
                for subject, by_set in evaluate.details.items()
            }
            _run_again(evaluate)
            _run_again(job.stage("publish"))
            rewound.append(job.id)
    return rewound


def _unfinished_updates(session: Session) -> Sequence[Job]:
    """Those that are active, or that keep something for a retry or until their purge."""
    unfinished = Job.state.in_(ACTIVE) | exists().where(Artifact.job_id == Job.id)
    return session.scalars(select(Job).where(Job.kind == "update", unfinished)).all()


def _run_again(stage: Stage) -> None:
    if stage.state in ("running", "succeeded"):
        transitions.requeue(stage)
    if stage.state != "skipped":
        stage.progress = 0.0
