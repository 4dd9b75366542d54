"""The publish stage, of an update and of a promotion by hand."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import update
from sqlalchemy.orm import Session

from reidloop_services.db.base import now
from reidloop_services.galleries import switching
from reidloop_services.galleries.index.building import needs_index, prepare_index
from reidloop_services.jobs import transitions
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Artifact, Job, Stage
from reidloop_services.models.schemas import GateDecision
from reidloop_services.models.service import find_version, live_number
from reidloop_services.models.tables import Version
from reidloop_services.scoring.starting import score_where_missing
from reidloop_services.settings import Settings
from reidloop_services.updates import gate
from reidloop_services.updates.job import EVALUATE, PUBLISH, PURGE, UPDATE, UpdateResult
from reidloop_services.updates.plan import Plan
from reidloop_services.updates.promotion import PROMOTION, PromotionResult
from reidloop_services.updates.registration import register
from reidloop_services.updates.rewinding import has_version
from reidloop_services.webhooks.events import announce_hold, announce_promotion

# Up to this many images are embedded on the control queue, so that a rollback need not wait for training.
SMALL_BACKLOG = 256


class Preparation(NamedTuple):
    """What must come before the switch to a version."""

    version: int
    backlog: int  # images to embed
    unindexed: list[str]  # galleries


def run_publish(attempt: Attempt) -> None:
    def choose(session: Session, stage: Stage) -> Version | None:
        if _lacks_maps(session, stage.job):
            transitions.requeue(stage.job.stage(EVALUATE.name))
            transitions.requeue(stage)
            return None
        version = register(session, stage.job, attempt.settings)
        if _may_go_live(session, version) and UPDATE.request_of(stage.job).promote:
            return version
        conclude(stage.job, version, promoted=False)
        announce_hold(session, version.version, stage.job_id)
        transitions.end_stage(stage, "succeeded")
        if attempt.settings.keep_photographs:
            transitions.skip(stage.job, PURGE.name)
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
                transitions.end_stage(stage, "succeeded")
                return
            if due.backlog > SMALL_BACKLOG and stage.queue != "gpu":
                stage.queue = "gpu"
                transitions.requeue(stage)
                return
        if not _prepare(attempt, due):
            return


def _preparation(session: Session, stage: Stage, version: int, settings: Settings) -> Preparation | None:
    backlog, output = switching.count_backlog(session, version), PUBLISH.output_of(stage)
    unindexed = [
        gallery.id
        for gallery in switching.moving_galleries(session, version)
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
        from reidloop_services.galleries.reembedding import reembed

        reembed(attempt, due.version)
    for gallery_id in due.unindexed:
        if not prepare_index(attempt, gallery_id, due.version):
            return False
        with attempt.write() as (_, stage):
            output = PUBLISH.output_of(stage)
            output.indexed.append(gallery_id)
            PUBLISH.record(stage, output)
    return True


def _lacks_maps(session: Session, job: Job) -> bool:
    """An earlier release evaluated it. Galleries without images could not follow it, now or later."""
    if has_version(session, job) or Plan.of(job).parent is None:
        return False
    return session.get(Artifact, (job.id, "maps")) is None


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
    switching.move_galleries(session, version.version)
