"""The publish stage, of an update and of a promotion by hand."""

from typing import NamedTuple

from sqlalchemy import update
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.domains.service import require_idle
from reidloop_services.domains.tables import Upload
from reidloop_services.galleries import switching
from reidloop_services.galleries.index.building import needs_index, prepare_index
from reidloop_services.jobs import transitions
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.scheduling import Step, create_job, dispatch
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Artifact, Job, Stage
from reidloop_services.models import gate
from reidloop_services.models.registration import register
from reidloop_services.models.schemas import GateDecision
from reidloop_services.models.service import find_version, live_number
from reidloop_services.models.tables import Version
from reidloop_services.updates.plan import Plan
from reidloop_services.updates.rewinding import has_version

# Up to this many images are embedded on the control queue, so that a rollback need not wait for training.
SMALL_BACKLOG = 256


class Preparation(NamedTuple):
    """What must come before the switch to a version."""

    version: int
    backlog: int  # images to embed
    unindexed: list[str]  # galleries


def promote(context: Context, number: int) -> JobView:
    """Promotion and rollback alike. The gate is not asked."""
    with context.db.write() as session:
        find_version(session, number).require_weights()
        made_by = session.get_one(Job, find_version(session, number).job_id)
        upload = session.get(Upload, made_by.upload_id) if made_by.upload_id else None
        retained = upload.id if upload and not upload.purged_at else None
        if retained:
            require_idle(session, retained)
        steps = [Step("publish", "control", lane="promotion"), Step("purge", "control")]
        job = JobView.of(create_job(session, "promotion", steps, {"version": number}, upload_id=retained))
    dispatch(context)
    return job


def run_publish(attempt: Attempt) -> None:
    """Bring the galleries to the version, and then switch."""
    while due := _try_to_finish(attempt):
        if due.backlog:
            # Imported late: the control queue loads torch only when it has something to embed.
            from reidloop_services.galleries.reembedding import reembed

            reembed(attempt, due.version)
        for gallery_id in due.unindexed:
            if not prepare_index(attempt, gallery_id, due.version):
                return
            with attempt.write() as (_, stage):  # once each, or steady enrolment could put the switch off
                stage.details = stage.details | {"indexed": [*stage.details.get("indexed", ()), gallery_id]}


def _try_to_finish(attempt: Attempt) -> Preparation | None:
    """None when this attempt is over."""
    with attempt.write() as (session, stage):
        job = stage.job
        if job.kind == "promotion":
            version = find_version(session, job.request["version"])
        elif _lacks_maps(session, job):
            transitions.requeue(job.stage("evaluate"))
            transitions.requeue(stage)
            return None
        else:
            version = register(session, job, attempt.settings)
            if not _may_go_live(session, version):
                _finish(stage, version, promoted=False)
                transitions.skip(job, "purge")
                return None
        backlog = switching.count_backlog(session, version.version)
        indexed = stage.details.get("indexed", ())
        unindexed = [
            gallery.id
            for gallery in switching.moving_galleries(session, version.version)
            if gallery.id not in indexed and needs_index(session, attempt.settings, gallery, version.version)
        ]
        if not (backlog or unindexed):
            _switch(session, version)
            _finish(stage, version, promoted=True)
            return None
        stage.details = stage.details | {"incoming": version.version}
        if backlog > SMALL_BACKLOG and stage.queue != "gpu":
            stage.queue = "gpu"
            transitions.requeue(stage)
            return None
        return Preparation(version.version, backlog, [] if backlog else unindexed)


def _lacks_maps(session: Session, job: Job) -> bool:
    """An earlier release evaluated it. Galleries without images could not follow it, now or later."""
    if has_version(session, job) or Plan.of(job).parent is None:
        return False
    return session.get(Artifact, (job.id, "maps")) is None


def _may_go_live(session: Session, version: Version) -> bool:
    decision, live = GateDecision(**version.gate), live_number(session)
    if live != version.parent:
        started_from = f"version {version.parent}" if version.parent else "no version"
        decision = gate.hold(decision, f"It started from {started_from}, but version {live} is live now.")
        version.gate = decision.model_dump()
    return decision.passed


def _switch(session: Session, version: Version) -> None:
    if not version.live:
        session.execute(update(Version).where(Version.live).values(live=False))
        version.live = True
    switching.move_galleries(session, version.version)


def _finish(stage: Stage, version: Version, *, promoted: bool) -> None:
    stage.job.result = {"model_version": version.version, "promoted": promoted}
    if stage.job.kind == "update":
        stage.job.result |= {"gate": version.gate}
    transitions.end_stage(stage, "succeeded")
