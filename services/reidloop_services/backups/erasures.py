"""Erasing again, in a restored installation, what was erased after its backup was made."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.declaration import Erasing, Place
from reidloop_services.erased.people import digests_of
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
from reidloop_services.privacy.job import ERASE, ERASURE, Receipt
from reidloop_services.privacy.ledger import record_erasure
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
    for entry in sorted(listed, key=lambda entry: entry.job.created_at):
        receipt = Receipt.model_validate(entry.job.result) if entry.job.result else None
        if entry.job.id in known or (receipt and receipt.repeats in known):
            applied.in_the_backup += 1
            continue
        with context.db.read() as session:
            place = places_by_id(session).get(entry.owner_id)
        if place is None and entry.job.domain and entry.person_digest:
            applied.later_sites = sorted({*applied.later_sites, entry.job.domain})
        job = _erase_again(context, place, entry) if place else None
        with context.db.write() as session:
            row = session.get_one(Job, job.id) if job and job.id not in known else _list(session, entry)
            request = ERASURE.request_of(row).model_copy(update={"repeats": entry.job.id})
            row.request = request.model_dump(exclude_unset=True)
        known |= {row.id, entry.job.id}
        applied.repeated += row.state != "succeeded"
        applied.found_nothing += row.state == "succeeded"
    _run_erase_stages(context)
    return applied


def _erase_again(context: Context, place: Place, entry: ErasureView) -> JobView | None:
    if entry.person_digest is None and entry.item_ids is None:
        return delete_place(context, **place.named)
    with context.db.read() as session:
        features = features_of(place.kind) if entry.person_digest else []
        ids = {one for feature in features for one in feature.known_ids(session, place)}
    whom = [{"person_id": one} for one in ids if entry.person_digest in digests_of(place.id, one)]
    for fields in [{"item_ids": entry.item_ids}] if entry.item_ids else whom:
        with suppress(NotFoundError):
            return erase(context, ErasureRequest.model_validate(place.named | fields))
    return None


def _list(session: Session, entry: ErasureView) -> Job:
    """An erasure of something that the backup never held."""
    place = Place(
        "domain" if entry.job.domain else "gallery",
        entry.owner_id,
        str(entry.job.domain or entry.job.gallery),
    )
    job = record_erasure(session, Erasing(place, item_ids={*(entry.item_ids or ())}), entry.person_digest)
    request = ERASURE.request_of(job).model_copy(update={"repeats": entry.job.id})
    ERASURE.conclude(job, receipts.receipt(request, {}))
    transitions.end_stage(job.stage(ERASE.name), "succeeded")
    return job


def _run_erase_stages(context: Context) -> None:
    """Now, so that a restored installation holds none of their bytes even if no worker ever starts."""
    with context.db.read() as session:
        waiting = select(Stage.id).where(Stage.name == ERASE.name, Stage.state == "queued").order_by(Stage.id)
        stage_ids = session.scalars(waiting).all()
    for stage_id in stage_ids:
        if lease := leases.claim(context, stage_id):
            run_erasure(Attempt(context, lease))
