"""What waits for a person. Each entry goes by itself once there is nothing left to decide."""

from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, case, exists, func, or_, select
from sqlalchemy.orm import aliased

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.erased.tables import Erasure
from reidloop_services.galleries.drift import Watched, watched_cameras
from reidloop_services.jobs.service import JobView
from reidloop_services.jobs.tables import ACTIVE, Job
from reidloop_services.models.schemas import GateDecision
from reidloop_services.models.tables import Version, VersionDomain
from reidloop_services.privacy.job import ERASURE
from reidloop_services.sites.tables import Memory, Upload
from reidloop_services.updates.job import PURGE, UPDATE

SHOWN = 5  # of each kind


class HeldVersion(NamedTuple):
    version: int
    gate: GateDecision
    retained_until: datetime | None  # of its upload, unless that is purged


class Decisions(NamedTuple):
    failed_jobs: list[JobView]
    held_versions: list[HeldVersion]
    flagged_sites: list[str]  # their live memory holds a near copy of a photograph
    drifted_cameras: list[Watched]


def pending_decisions(context: Context) -> Decisions:
    failed = select(Job).where(Job.state == "failed", _still_matters(context))
    # A promotion by hand purges the upload, and so does its deadline.
    held = (
        select(Version.version, Version.gate, case((Upload.purged_at.is_(None), Upload.retained_until)))
        .join(Job, Job.id == Version.job_id)
        .join(Upload, Upload.id == Job.upload_id)
        .where(
            ~Version.live,
            Version.went_live_at.is_(None),
            Version.pruned_at.is_(None),
            Job.state.in_(("succeeded", "cancelled")),  # or else it is on its way, or is listed as failed
            _awaits_a_decision(context),
            ~_was_made_good(context),
        )
    )
    flagged = (
        select(VersionDomain.name)
        .join(Version)
        .join(Memory)
        .where(Version.live, Memory.audit["flagged"].as_boolean())
    )
    with context.db.read() as session:
        # An erasure that failed comes first, since the data is still there.
        jobs = session.scalars(failed.order_by(~ERASURE.jobs, Job.number.desc()).limit(SHOWN))
        return Decisions(
            [JobView.of(job) for job in jobs],
            [
                HeldVersion(version, GateDecision(**gate), until)
                for version, gate, until in session.execute(
                    held.order_by(Version.version.desc()).limit(SHOWN)
                )
            ],
            [*session.scalars(flagged.order_by(VersionDomain.position.desc()).limit(SHOWN))],
            [one for one in watched_cameras(session) if one.watch.reason][:SHOWN],
        )


def _still_matters(context: Context) -> ColumnElement[bool]:
    return or_(
        exists().where(Erasure.job_id == Job.id),  # one that found nobody has left the list
        UPDATE.jobs & _awaits_a_decision(context) & ~_failed_again() & ~_was_made_good(context),
        ~(ERASURE.jobs | UPDATE.jobs) & _is_recent(context) & ~_was_made_good(context),
    )


def _is_recent(context: Context) -> ColumnElement[bool]:
    return Job.finished_at > now() - timedelta(days=context.settings.upload_retention_days)


def _was_made_good(context: Context) -> ColumnElement[bool]:
    """A later job of its kind has succeeded for the same site or gallery. To evaluate is not to learn."""
    learns = Job.request["train"].as_boolean() & Job.request["defer"].as_boolean().is_not(True)
    alike = (Job.kind, Job.domain_id, Job.gallery_id, learns)
    last_success = func.max(case((Job.state == "succeeded", Job.number))).over(partition_by=alike)
    recent = select(Job.number, last_success.label("last_success")).where(_is_recent(context)).subquery()
    left_footage: ColumnElement[bool] = Job.error["stage"].as_string().is_not_distinct_from(PURGE.name)
    return (
        Job.number.in_(select(recent.c.number).where(recent.c.number < recent.c.last_success)) & ~left_footage
    )


def _awaits_a_decision(context: Context) -> ColumnElement[bool]:
    """Its upload is retained, or would be if the installation kept photographs, and nothing took it up since.

    A later job that failed, was cancelled or only deferred the upload has decided nothing.
    """
    upload, later = aliased(Upload), aliased(Job)
    is_open = (
        upload.purged_at.is_(None) if context.settings.keep_photographs else upload.retained_until > now()
    )
    retained = exists().where(upload.id == Job.upload_id, is_open)
    taken_up = later.state.in_(ACTIVE) | (
        (later.state == "succeeded") & later.request["defer"].as_boolean().is_not(True)
    )
    return retained & ~exists().where(later.upload_id == Job.upload_id, later.number > Job.number, taken_up)


def _failed_again() -> ColumnElement[bool]:
    """The later failure on its upload is listed in its place."""
    later = aliased(Job)
    alike = (later.upload_id == Job.upload_id) & (later.kind == Job.kind)
    return exists().where(alike, later.number > Job.number, later.state == "failed")
