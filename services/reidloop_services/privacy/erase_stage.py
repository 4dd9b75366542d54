"""The erase stage, which has the features rewrite what holds several people, and sees the bytes gone."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.objects import empty_trash, undeleted
from reidloop_services.core.personal_data import PlaceKind
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import RefusedDeletionError, describe_refusals
from reidloop_services.erased.people import UNCUT_VIDEOS, track_digest
from reidloop_services.erased.tables import Erasure
from reidloop_services.galleries.index.cache import call_roll
from reidloop_services.galleries.index.segments import wipe_removed
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Stage
from reidloop_services.privacy.erasure import last_erasures
from reidloop_services.privacy.job import ERASE, ERASURE, Progress, nothing_stored, receipt_for
from reidloop_services.privacy.orphans import remove_leftovers
from reidloop_services.privacy.registry import features_of

DISK = "Freed disk blocks are not overwritten."
POSTGRESQL = "PostgreSQL keeps deleted rows' bytes until it reuses their pages, and in its write-ahead log."
SILENT_PROCESS = (
    "An API process did not answer. If it is frozen and not dead, its memory may hold the vectors."
)
UNKNOWN_VERSIONING = (
    "The bucket does not say whether it keeps old versions of objects. If it does, they remain."
)

READER = "a backup, or another program that reads the database"
WENT_UNREAD = {"unreadable_archives", "unfinished_transfers"}
LONGEST_WAIT = timedelta(hours=6)


# What the store, the indexes and the database still keep of data whose rows are gone.


class Remnants(NamedTuple):
    notes: list[str]  # on what is beyond reach
    undeleted_objects: int


def remove_remnants(context: Context, owner_id: str, of_gallery: bool) -> Remnants | None:
    """None if a long reader of the database, such as a backup, still sees the deleted rows."""
    notes = [] if context.db.is_sqlite else [POSTGRESQL]
    if of_gallery:
        wipe_removed(context)
        notes += [] if call_roll(context) else [SILENT_PROCESS]
    remove_leftovers(context)
    empty_trash(context, retry_after=timedelta(0))
    if not context.db.scrub():
        return None
    with context.db.read() as session:
        refused = undeleted(session)
    try:
        notes += [] if context.store.forget_old_versions() else [UNKNOWN_VERSIONING]
    except RefusedDeletionError as error:
        refused |= error.reasons
    own = {
        key: why
        for key, why in refused.items()
        if keys.owner_of(key) == owner_id or key.startswith(keys.TRANSFERS)
    }
    if own:
        notes.append(f"{describe_refusals(own)} The data may still be there. It goes when the store allows.")
    return Remnants([*notes, DISK], len(own))


def run_erasure(attempt: Attempt) -> None:
    request = ERASURE.request_of(attempt.job)
    own = select(Erasure).filter_by(job_id=attempt.job.id).order_by(Erasure.id)
    with attempt.db.read() as session:
        entries = session.scalars(own).all()
    owner_id = entries[0].owner_id
    if not ERASE.output_of(attempt.stage).rewritten:
        _rewrite(attempt, entries, "gallery" if request.gallery else "domain")
        for job_id in request.site_erasures:  # whichever job comes first does it, so that each receipt holds
            with attempt.db.read() as session:
                of_site = session.scalars(select(Erasure).filter_by(job_id=job_id).order_by(Erasure.id)).all()
            _rewrite(attempt, of_site, "domain")
    remnants = remove_remnants(attempt.context, owner_id, request.gallery is not None)
    with attempt.write() as (session, stage):
        if remnants is None:
            _wait_for_reader(attempt, stage)
        else:
            ERASE.record(stage, Progress())
            _conclude(session, stage, session.scalars(own).all(), remnants)


def _rewrite(attempt: Attempt, entries: Sequence[Erasure], kind: PlaceKind) -> None:
    if any(entry.person_digest for entry in entries):
        for feature in reversed(features_of(kind)):
            feature.rewrite(attempt, entries[0].owner_id, entries[0].id)


def _conclude(session: Session, stage: Stage, entries: Sequence[Erasure], remnants: Remnants) -> None:
    """A repeat leaves the list. So does a mistyped id, unless something that may have held it went unread."""
    request, removed = ERASURE.request_of(stage.job), Counter[str]()
    for entry in entries:
        removed.update(entry.removed)
    idle = [one for one in entries if one.person_digest and not (one.is_found or any(one.removed.values()))]
    videos = {track_digest(one.owner_id, UNCUT_VIDEOS) for one in idle}
    if removed.keys() & WENT_UNREAD:
        idle = [one for one in idle if one.person_digest in videos]
    for entry in idle:
        session.delete(entry)
    digests = {str(entry.person_digest) for entry in idle} - videos
    earlier = last_erasures(session, digests)
    receipt = receipt_for(request, removed, remnants.notes)
    if not_found := len(digests - earlier.keys()):
        receipt.not_found += not_found
    if remnants.undeleted_objects:
        receipt.undeleted_objects = remnants.undeleted_objects
    if idle and len(idle) == len(entries):
        if not_found or not earlier:
            error = nothing_stored(request.domain or request.gallery)
            scheduler.fail(stage, error.code, str(error))
            return
        receipt = ERASURE.result_of(max(earlier.values(), key=lambda job: job.number)) or receipt
    ERASURE.conclude(stage.job, receipt)
    scheduler.end_stage(stage, "succeeded")


def _wait_for_reader(attempt: Attempt, stage: Stage) -> None:
    """In the queue, at no cost to its attempts, so that the worker is free for other stages."""
    if stage.started_at and now() - stage.started_at > LONGEST_WAIT:
        scheduler.fail(stage, "database_busy", f"It waited hours for {READER}. End that, and retry the job.")
    else:
        ERASE.record(stage, Progress(rewritten=True, waiting_for=READER))
        scheduler.requeue(stage)
        stage.not_before = now() + timedelta(seconds=attempt.settings.sweep_seconds)
