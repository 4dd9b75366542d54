"""Estimating what a candidate loses on the learned sites that keep no evaluation set."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.evaluation.probes import estimate_loss
from reidloop_engine.memory.memory import as_image_set
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.runtime import Runtime
from reidloop_services.domains.tables import Domain, EvaluationSet, Memory
from reidloop_services.errors import ConflictError
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Job
from reidloop_services.models.serving import load_version
from reidloop_services.models.tables import VersionDomain
from reidloop_services.updates.bests import references
from reidloop_services.updates.inputs import StoredSite
from reidloop_services.updates.job import EVALUATE, Evaluated
from reidloop_services.updates.plan import Plan


def memories_to_probe(session: Session, job: Job, sets: Collection[EvaluationSet]) -> Sequence[Memory]:
    """Of the sites that the parent learned, that none of the `sets` scores, and that have no estimate yet."""
    if not job.plan:
        return []
    judged = {one.domain.name for one in sets}.union(EVALUATE.output_of(job).estimates)
    learned = select(Memory).join(VersionDomain).where(VersionDomain.version == Plan.of(job).parent)
    return session.scalars(learned.where(VersionDomain.name.not_in(judged))).all()


def estimate_sites(
    attempt: Attempt, memories: Sequence[Memory], parent: Embedder, candidate: Embedder
) -> None:
    for memory in memories:
        images, runtime = as_image_set(StoredSite(attempt, memory).memory), Runtime.detect()
        if (loss := estimate_loss(parent, candidate, images, runtime)) is None:
            continue
        with attempt.db.read() as session:
            site, number = session.get_one(Domain, memory.domain_id).name, Plan.of(attempt.job).parent
            earlier = [] if number is None else references(session, number, site)
        figures = Evaluated(estimates={site: loss})
        for reference in earlier:
            with suppress(ConflictError):  # it was pruned, so the next one stands in with its own loss
                drift = estimate_loss(load_version(attempt.context, reference), candidate, images, runtime)
                figures.drifts[site] = (reference, drift or 0)
                break
        with attempt.write() as (_, stage):
            EVALUATE.record(stage.job.stage(EVALUATE.name), EVALUATE.output_of(stage.job).joined(figures))
