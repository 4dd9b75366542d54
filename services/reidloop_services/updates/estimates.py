"""Estimating what a candidate loses on the learned sites that keep no evaluation set."""

from collections.abc import Collection, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.evaluation.probes import estimate_loss
from reidloop_engine.memory.memory import as_image_set
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.runtime import Runtime
from reidloop_services.domains.tables import EvaluationSet, Memory
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Job
from reidloop_services.models.tables import VersionDomain
from reidloop_services.updates.inputs import StoredSite
from reidloop_services.updates.job import EVALUATE, UPDATE, Evaluated
from reidloop_services.updates.plan import Plan


def memories_to_probe(session: Session, job: Job, sets: Collection[EvaluationSet]) -> Sequence[Memory]:
    """Of the sites that the parent learned, that none of the `sets` scores, and that have no estimate yet."""
    if not job.plan:
        return []
    judged = {one.domain.name for one in sets}.union(
        UPDATE.request_of(job).sites, EVALUATE.output_of(job).estimates
    )
    learned = select(Memory).join(VersionDomain).where(VersionDomain.version == Plan.of(job).parent)
    return session.scalars(learned.where(VersionDomain.name.not_in(judged))).all()


def estimate_sites(
    attempt: Attempt, memories: Sequence[Memory], parent: Embedder, candidate: Embedder
) -> None:
    names = {memory_id: name for name, memory_id in Plan.of(attempt.job).domains}
    for memory in memories:
        images = as_image_set(StoredSite(attempt, memory).memory)
        if (loss := estimate_loss(parent, candidate, images, Runtime.detect())) is not None:
            with attempt.write() as (_, stage):
                figures = EVALUATE.output_of(stage.job).joined(Evaluated(estimates={names[memory.id]: loss}))
                EVALUATE.record(stage.job.stage(EVALUATE.name), figures)
