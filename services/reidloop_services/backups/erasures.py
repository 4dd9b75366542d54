"""Erasing again, in a restored installation, what was erased after its backup was made."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.declaration import Place
from reidloop_services.erased.people import digests_of, track_digest
from reidloop_services.erased.tables import Erasure
from reidloop_services.errors import NotFoundError
from reidloop_services.jobs import leases, transitions
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Job, Stage
from reidloop_services.privacy import receipts
from reidloop_services.privacy.deletion import delete_place
from reidloop_services.privacy.erase_stage import run_erasure
from reidloop_services.privacy.erasure import erase
from reidloop_services.privacy.features import features_of, places_by_id
from reidloop_services.privacy.job import ERASE, ERASURE, AcceptedErasure, Receipt
from reidloop_services.privacy.schemas import ErasureRequest, ErasureView


@dataclass
class Applied:
    repeated: int = 0
    found_nothing: int = 0
    in_the_backup: int = 0
    later_sites: list[str] = field(default_factory=list)  # a new upload of one brings its erased people back


def apply_erasures(context: Context, listed: Sequence[ErasureView]) -> Applied:
    """They join the installation's own list, which keeps an erased person out of a site's next upload."""
    applied = Applied()
    with context.db.read() as session:
        jobs = session.scalars(select(Job).join(Erasure)).all()
    known = {job.id for job in jobs} | {ERASURE.request_of(job).repeats or job.id for job in jobs}
    by_job = sorted(listed, key=lambda entry: (entry.job.created_at, entry.job.id))
    for entries in ([*group] for _, group in groupby(by_job, lambda entry: entry.job.id)):
        first, owner_id = entries[0].job, entries[0].owner_id
        receipt = Receipt.model_validate(first.result) if first.result else None
        if first.id in known or (receipt and receipt.repeats in known):
            applied.in_the_backup += 1
            continue
        digests = {entry.person_digest for entry in entries if entry.person_digest}
        item_ids = {one for entry in entries for one in entry.item_ids or ()}
        with context.db.read() as session:
            place = places_by_id(session).get(owner_id)
        if place is None and first.domain and digests:
            applied.later_sites = sorted({*applied.later_sites, first.domain})
        job = _erase_again(context, place, digests, item_ids) if place else None
        with context.db.write() as session:
            row = (
                session.get_one(Job, job.id)
                if job and job.id not in known
                else _list(session, first, owner_id)
            )
            _complete(session, row, first.id, owner_id, digests, item_ids)
        known |= {row.id, first.id}
        applied.repeated += row.state != "succeeded"
        applied.found_nothing += row.state == "succeeded"
    _run_erase_stages(context)
    return applied


def _erase_again(context: Context, place: Place, digests: set[str], item_ids: set[int]) -> JobView | None:
    if not (digests or item_ids):
        return delete_place(context, **place.named)
    with context.db.read() as session:
        features = features_of(place.kind) if digests else []
        ids = {one for feature in features for one in feature.known_ids(session, place)}
    request = ErasureRequest.model_construct(  # with a linked person's tracks, it may pass a request's limits
        **place.named,
        person_ids=[one for one in ids if digests.intersection(digests_of(place.id, one))],
        tracks=[one for one in ids if track_digest(place.id, one) in digests],
        item_ids=[*item_ids],
        uncut_videos=False,  # a backup has none
    )
    with suppress(NotFoundError):
        return erase(context, request, is_replay=True)
    return None


def _list(session: Session, first: JobView, owner_id: str) -> Job:
    """An erasure of something that the backup never held."""
    place = Place("domain" if first.domain else "gallery", owner_id, str(first.domain or first.gallery))
    request = AcceptedErasure(**place.named, not_removed=[receipts.BACKUPS], repeats=first.id)
    job = ERASURE.create(session, request)
    ERASURE.conclude(job, receipts.receipt(request, {}))
    transitions.end_stage(job.stage(ERASE.name), "succeeded")
    return job


def _complete(
    session: Session, job: Job, first_id: str, owner_id: str, digests: set[str], item_ids: set[int]
) -> None:
    """The job names the one that it repeats, and lists those too of whom it found nothing."""
    job.request = (
        ERASURE.request_of(job).model_copy(update={"repeats": first_id}).model_dump(exclude_unset=True)
    )
    own = session.scalars(select(Erasure).filter_by(job_id=job.id)).all()
    entry = partial(Erasure, job_id=job.id, owner_id=owner_id, removed={}, is_found=True)
    session.add_all(
        entry(person_digest=one) for one in sorted(digests - {each.person_digest for each in own})
    )
    if (item_ids and not any(each.item_ids for each in own)) or not (own or digests):
        session.add(entry(item_ids=sorted(item_ids) or None))


def _run_erase_stages(context: Context) -> None:
    """Now, so that a restored installation holds none of their bytes even if no worker ever starts."""
    with context.db.read() as session:
        waiting = select(Stage.id).where(Stage.name == ERASE.name, Stage.state == "queued").order_by(Stage.id)
        stage_ids = session.scalars(waiting).all()
    for stage_id in stage_ids:
        if lease := leases.claim(context, stage_id):
            run_erasure(Attempt(context, lease))
