"""Turning an update's candidate into an immutable version, with the gate's decision."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.evaluation.calibration import pairs_needed, strictest
from reidloop_engine.evaluation.metrics import FALSE_MATCH_RATE
from reidloop_services.db.base import Json, next_number
from reidloop_services.domains.tables import Domain, EvaluationSet, Memory
from reidloop_services.galleries.switching import has_items_to_map
from reidloop_services.jobs.artifacts import adopt_artifact
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.models.schemas import GateDecision, MapScores
from reidloop_services.models.tables import STARTER, Version, VersionDomain
from reidloop_services.models.thresholds import calibration_columns
from reidloop_services.recipe_fields import dump_recipe
from reidloop_services.scoring.records import score_row
from reidloop_services.settings import Settings
from reidloop_services.updates import gate
from reidloop_services.updates.bests import estimated_shortfall, shortfalls
from reidloop_services.updates.job import EVALUATE, UPDATE, Evaluated
from reidloop_services.updates.plan import Plan, Replayed


def register(session: Session, job: Job, settings: Settings) -> Version:
    """A second call for the same job gives the same version."""
    if registered := session.scalar(select(Version).where(Version.job_id == job.id)):
        return registered
    plan, request, evaluated = Plan.of(job), UPDATE.request_of(job), EVALUATE.output_of(job)
    measured, mapped = evaluated.candidate, evaluated.maps
    sets = list(session.scalars(select(EvaluationSet).where(EvaluationSet.id.in_(measured))))
    made = dict(
        session.execute(select(Domain.name, Memory.id).join(Memory).where(Memory.job_id == job.id)).all()
    )
    domains = [entry for entry in plan.domains if entry.domain not in made]
    domains += (Replayed(name, made[name]) for name in request.sites)
    # A site may have been deleted since the plan was made.
    memories = set(session.scalars(select(Memory.id).where(Memory.id.in_(dict(domains).values()))))
    mapping = {found.domain.name: mapped[found.id] for found in sets if found.id in mapped}

    styles = select(Artifact.name).where(Artifact.job_id == job.id, Artifact.name.startswith("style"))
    for style in session.scalars(styles).all():
        adopt_artifact(session, job.id, style)
    version = Version(
        version=next_number(session, Version.version),
        parent=plan.parent,
        job_id=job.id,
        fresh=plan.from_pretrained,
        recipe=dump_recipe(request.recipe),
        weights_key=adopt_artifact(session, job.id, "weights"),
        maps_key=adopt_artifact(session, job.id, "maps") if session.get(Artifact, (job.id, "maps")) else None,
        mapping={site: scores.model_dump() for site, scores in mapping.items()} or None,
        **_thresholds(
            evaluated,
            [found for found in sets if dict(domains).get(found.domain.name) in memories],
            None if plan.from_pretrained or plan.parent is None else session.get_one(Version, plan.parent),
        ),
        gate=_decide(session, job, sets, mapping, settings).model_dump(),
        domains=[
            VersionDomain(
                position=position,
                name=domain,
                memory_id=memory_id if memory_id in memories else None,
                deleted=memory_id not in memories,
            )
            for position, (domain, memory_id) in enumerate(domains)
        ],
    )
    session.add(version)
    session.flush()
    session.add_all(
        score_row(version.version, found.id, measured[found.id], evaluated.intervals.get(found.id))
        for found in sets
    )
    return version


def _thresholds(evaluated: Evaluated, sets: list[EvaluationSet], continues: Version | None) -> Json:
    if sets and not evaluated.calibration:  # an earlier release evaluated it, and counted no pairs
        by_site = [(evaluated.candidate[one.id].threshold, one.images**2 // 4) for one in sets]
        enough = min(max(pairs for _, pairs in by_site), pairs_needed(FALSE_MATCH_RATE))
        threshold, pairs = max(one for one in by_site if one[1] >= enough)
        return {"threshold": threshold, "threshold_pairs": pairs}
    calibration = strictest([found for one in sets if (found := evaluated.calibration.get(one.id))])
    return calibration_columns(calibration, continues)


def _decide(
    session: Session, job: Job, sets: list[EvaluationSet], mapping: dict[str, MapScores], settings: Settings
) -> GateDecision:
    plan, evaluated = Plan.of(job), EVALUATE.output_of(job)
    if plan.parent is None:
        before = {set_id: scores.map for set_id, scores in evaluated.untrained.items()}
        learned = []
    else:
        parent = session.get_one(Version, plan.parent)
        before = {score.evaluation_set_id: score.map for score in parent.scores}
        learned = [entry.name for entry in parent.domains if entry.memory_id]
    changes = {
        found.domain.name: gate.Change(
            before[found.id], evaluated.candidate[found.id].map, found.kind, evaluated.gains.get(found.id)
        )
        for found in sets
        if found.id in before
    }
    mapped = {
        found.domain.name: gate.Change(own.old, own.forward, found.kind, evaluated.mapped_gains.get(found.id))
        for found in sets
        if (own := mapping.get(found.domain.name))
    }
    kinds = {name: changes[name].kind if name in changes else "labelled" for name in learned}
    return gate.decide(
        settings,
        UPDATE.request_of(job).domain,
        changes,
        learned,
        first=plan.parent in (None, STARTER),
        after_starter=plan.parent == STARTER,
        together=UPDATE.request_of(job).together,
        estimates=evaluated.estimates,
        shortfalls=None if plan.parent is None else shortfalls(session, plan.parent, kinds),
        estimated_shortfalls={
            site: estimated_shortfall(session, site, *drift) for site, drift in evaluated.drifts.items()
        },
        mapped=mapped if plan.parent is not None and has_items_to_map(session, plan.parent) else None,
    )
