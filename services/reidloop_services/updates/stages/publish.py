"""The publish stage, of an update and of a promotion by hand."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from reidloop_engine.evaluation.calibration import strictest
from reidloop_services.core.db.base import Json, next_number, now
from reidloop_services.core.settings import Settings
from reidloop_services.galleries import versions
from reidloop_services.galleries.index.building import needs_index, prepare_index
from reidloop_services.galleries.versions import has_items_to_map
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt, adopt_artifact
from reidloop_services.jobs.tables import Artifact, Job, Stage
from reidloop_services.models.recipes import dump_recipe
from reidloop_services.models.schemas import GateDecision, MapScores
from reidloop_services.models.scores import score_row, score_where_missing
from reidloop_services.models.service import calibration_columns, find_version, live_number
from reidloop_services.models.tables import STARTER, Version, VersionDomain
from reidloop_services.sites.tables import Domain, EvaluationSet, Memory
from reidloop_services.updates import gate
from reidloop_services.updates.gate import estimated_shortfall, shortfalls
from reidloop_services.updates.job import (
    EVALUATE,
    PUBLISH,
    PURGE,
    UPDATE,
    Evaluated,
    Plan,
    Replayed,
    UpdateResult,
)
from reidloop_services.updates.joint import borrowed_by
from reidloop_services.updates.promotion import PROMOTION, PromotionResult
from reidloop_services.webhooks.tables import announce_hold, announce_promotion

# Up to this many images are embedded on the control queue, so that a rollback need not wait for training.
SMALL_BACKLOG = 256


# Turning an update's candidate into an immutable version, with the gate's decision.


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
        score_row(
            version.version,
            found.id,
            measured[found.id],
            evaluated.intervals.get(found.id),
            evaluated.confirmed_pairs.get(found.id),
        )
        for found in sets
    )
    return version


def _thresholds(evaluated: Evaluated, sets: list[EvaluationSet], continues: Version | None) -> Json:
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
    held_out = select(EvaluationSet).where(EvaluationSet.id.in_(evaluated.new_footage))
    footage = {
        found.domain.name: gate.Change(
            *evaluated.new_footage[found.id], found.kind, evaluated.gains[found.id], "new footage"
        )
        for found in session.scalars(held_out)
    }
    uploads = {job.upload_id, *borrowed_by(session, job)}
    for found in (one for one in sets if one.domain.name in changes):
        if (name := found.domain.name) in footage:
            changes[name] = changes[name]._replace(on="stored set")
        elif name in learned and found.members and uploads.issuperset(found.members.values()):
            changes[name] = changes[name]._replace(on="new footage")  # the upload made the site's only set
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
        footage=footage,
        estimates=evaluated.estimates,
        brought=dict(gate.brought_shortfall(session, *one) for one in evaluated.brought.items()),
        shortfalls=None if plan.parent is None else shortfalls(session, plan.parent, kinds),
        estimated_shortfalls={
            site: estimated_shortfall(session, site, *drift) for site, drift in evaluated.drifts.items()
        },
        mapped=mapped if plan.parent is not None and has_items_to_map(session, plan.parent) else None,
    )


class Preparation(NamedTuple):
    """What must come before the switch to a version."""

    version: int
    backlog: int  # images to embed
    unindexed: list[str]  # galleries


def run_publish(attempt: Attempt) -> None:
    def choose(session: Session, stage: Stage) -> Version | None:
        version = register(session, stage.job, attempt.settings)
        if _may_go_live(session, version) and UPDATE.request_of(stage.job).promote:
            return version
        conclude(stage.job, version, promoted=False)
        announce_hold(session, version.version, stage.job_id)
        scheduler.end_stage(stage, "succeeded")
        if attempt.settings.keep_photographs:
            scheduler.skip(stage.job, PURGE.name)
        return None

    def conclude(job: Job, version: Version, promoted: bool = True) -> None:
        UPDATE.conclude(
            job, UpdateResult(model_version=version.version, promoted=promoted, gate=version.gate)
        )

    _go_live(attempt, choose, conclude)


def run_promotion(attempt: Attempt) -> None:
    number = PROMOTION.request_of(attempt.job).version
    _go_live(
        attempt,
        lambda session, _: find_version(session, number),
        lambda job, _: PROMOTION.conclude(job, PromotionResult(model_version=number, promoted=True)),
    )


def _go_live(
    attempt: Attempt,
    choose: Callable[[Session, Stage], Version | None],
    conclude: Callable[[Job, Version], None],
) -> None:
    """Bring the galleries to the version, and switch. `choose` runs in the transaction that may switch."""
    while True:
        with attempt.write() as (session, stage):
            if (version := choose(session, stage)) is None:
                return
            if (due := _preparation(session, stage, version.version, attempt.settings)) is None:
                switch_to(session, version)
                conclude(stage.job, version)
                scheduler.end_stage(stage, "succeeded")
                return
            if due.backlog > SMALL_BACKLOG and stage.queue != "gpu":
                stage.queue = "gpu"
                scheduler.requeue(stage)
                return
        if not _prepare(attempt, due):
            return


def _preparation(session: Session, stage: Stage, version: int, settings: Settings) -> Preparation | None:
    backlog, output = versions.count_backlog(session, version), PUBLISH.output_of(stage)
    unindexed = [
        gallery.id
        for gallery in versions.moving_galleries(session, version)
        if gallery.id not in output.indexed and needs_index(session, settings, gallery, version)
    ]
    if not (backlog or unindexed):
        return None
    output.incoming = version
    PUBLISH.record(stage, output)
    return Preparation(version, backlog, [] if backlog else unindexed)


def _prepare(attempt: Attempt, due: Preparation) -> bool:
    """False if the stage has gone back to its queue."""
    if due.backlog:
        # Imported late: the control queue loads torch only when it has something to embed.
        from reidloop_services.galleries.embedding import reembed

        reembed(attempt, due.version)
    for gallery_id in due.unindexed:
        if not prepare_index(attempt, gallery_id, due.version):
            return False
        with attempt.write() as (_, stage):
            output = PUBLISH.output_of(stage)
            output.indexed.append(gallery_id)
            PUBLISH.record(stage, output)
    return True


def _may_go_live(session: Session, version: Version) -> bool:
    decision, live = GateDecision(**version.gate), live_number(session)
    if live != version.parent:
        started_from = "no version" if version.parent is None else f"version {version.parent}"
        decision = gate.hold(
            decision, f"It started from {started_from}, but version {live} went live meanwhile."
        )
        version.gate = decision.model_dump()
    return decision.passed


def switch_to(session: Session, version: Version) -> None:
    if not version.live:
        announce_promotion(session, version.version, previous=live_number(session))
        session.execute(update(Version).where(Version.live).values(live=False))
        version.live, version.went_live_at = True, now()
        score_where_missing(session, version.version)
    versions.move_galleries(session, version.version)
