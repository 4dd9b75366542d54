"""Turning an update's candidate into an immutable version, with the gate's decision."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.db.base import next_number
from reidloop_services.domains.tables import EvaluationSet, Memory
from reidloop_services.jobs.artifacts import adopt_artifact
from reidloop_services.jobs.tables import Job
from reidloop_services.models import gate
from reidloop_services.models.schemas import GateDecision
from reidloop_services.models.tables import Score, Version, VersionDomain
from reidloop_services.settings import Settings
from reidloop_services.updates.plan import Plan, Replayed


def register(session: Session, job: Job, settings: Settings) -> Version:
    """A second call for the same job gives the same version."""
    if registered := session.scalar(select(Version).where(Version.job_id == job.id)):
        return registered
    plan, name = Plan.of(job), job.request["domain"]
    measured = job.stage("evaluate").details.get("candidate", {})
    sets = list(session.scalars(select(EvaluationSet).where(EvaluationSet.id.in_(measured))))
    own_memory = session.scalars(select(Memory.id).where(Memory.job_id == job.id)).one()
    domains = [entry for entry in plan.domains if entry.domain != name] + [Replayed(name, own_memory)]
    # A site may have been deleted since the plan was made.
    memories = set(session.scalars(select(Memory.id).where(Memory.id.in_(dict(domains).values()))))
    thresholds = [measured[found.id]["threshold"] for found in sets if found.domain.name in dict(domains)]

    adopt_artifact(session, job.id, "style")
    version = Version(
        version=next_number(session, Version.version),
        parent=plan.parent,
        job_id=job.id,
        fresh=plan.from_pretrained,
        recipe=job.request["recipe"],
        weights_key=adopt_artifact(session, job.id, "weights"),
        threshold=max(thresholds, default=None),  # the strictest site's holds for all
        gate=_decide(session, job, plan, sets, settings).model_dump(),
        domains=[
            VersionDomain(
                position=position, name=domain, memory_id=memory_id if memory_id in memories else None
            )
            for position, (domain, memory_id) in enumerate(domains)
        ],
    )
    session.add(version)
    session.flush()
    session.add_all(
        Score(version=version.version, evaluation_set_id=found.id, **measured[found.id]) for found in sets
    )
    return version


def _decide(
    session: Session, job: Job, plan: Plan, sets: list[EvaluationSet], settings: Settings
) -> GateDecision:
    details = job.stage("evaluate").details
    if plan.parent is None:
        before = {set_id: scores["map"] for set_id, scores in details.get("untrained", {}).items()}
        learned = []
    else:
        parent = session.get_one(Version, plan.parent)
        before = {score.evaluation_set_id: score.map for score in parent.scores}
        learned = [entry.name for entry in parent.domains if entry.memory_id]
    changes = {
        found.domain.name: gate.Change(before[found.id], details["candidate"][found.id]["map"])
        for found in sets
        if found.id in before
    }
    return gate.decide(settings, job.request["domain"], changes, learned, first=plan.parent is None)
