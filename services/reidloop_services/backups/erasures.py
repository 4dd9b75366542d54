"""Erasing again, in a restored installation, what was erased after its backup was made."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import TypeAdapter
from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.layouts import ids_in_path
from reidloop_services.context import Context
from reidloop_services.domains.tables import Domain, Memory, MemoryItem
from reidloop_services.erased.people import digests_of
from reidloop_services.erased.tables import Erasure
from reidloop_services.errors import InvalidError, NotFoundError
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.jobs import leases, transitions
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Job, Stage
from reidloop_services.privacy import receipts
from reidloop_services.privacy.deletion import delete_domain, delete_gallery
from reidloop_services.privacy.erase_stage import run_erasure
from reidloop_services.privacy.erasure import erase
from reidloop_services.privacy.ledger import record_erasure
from reidloop_services.privacy.schemas import ErasureRequest, ErasureView

FORMAT = 1
REPEATS = "repeats"  # in a job's request and receipt: the job whose erasure it applies again


@dataclass
class Applied:
    repeated: int = 0
    found_nothing: int = 0
    in_the_backup: int = 0
    later_sites: list[str] = field(default_factory=list)  # a new upload of one brings its erased people back


def parse_erasures(content: bytes) -> list[ErasureView]:
    """Of `reidloop erasures --export`. A bare list may be one page of many, and is refused."""
    with suppress(ValueError, LookupError, TypeError):
        exported = json.loads(content)
        if exported["format"] <= FORMAT:
            return TypeAdapter(list[ErasureView]).validate_python(exported["erasures"])
    raise InvalidError(
        "unusable_erasures",
        "The list of erasures cannot be read, or comes from a newer release. "
        "Make it with `reidloop erasures --export FILE`.",
    )


def apply_erasures(context: Context, listed: Sequence[ErasureView]) -> Applied:
    """They join the installation's own list, which keeps an erased person out of a site's next upload."""
    applied = Applied()
    with context.db.read() as session:
        jobs = session.execute(select(Job.id, Job.request).join(Erasure)).all()
    known = {job.id for job in jobs} | {job.request.get(REPEATS, job.id) for job in jobs}
    for entry in sorted(listed, key=lambda entry: entry.job.created_at):
        if entry.job.id in known or (entry.job.result or {}).get(REPEATS) in known:
            applied.in_the_backup += 1
            continue
        with context.db.read() as session:
            owner = session.get(Domain, entry.owner_id) or session.get(Gallery, entry.owner_id)
        if owner is None and entry.job.domain and entry.person_digest:
            applied.later_sites = sorted({*applied.later_sites, entry.job.domain})
        job = _erase_again(context, owner, entry) if owner else None
        with context.db.write() as session:
            row = session.get_one(Job, job.id) if job and job.id not in known else _list(session, entry)
            row.request = row.request | {REPEATS: entry.job.id}
        known |= {row.id, entry.job.id}
        applied.repeated += row.state != "succeeded"
        applied.found_nothing += row.state == "succeeded"
    _run_erase_stages(context)
    return applied


def _erase_again(context: Context, owner: Domain | Gallery, entry: ErasureView) -> JobView | None:
    place = {"domain" if isinstance(owner, Domain) else "gallery": owner.name}
    if entry.person_digest is None and entry.item_ids is None:
        return (delete_domain if isinstance(owner, Domain) else delete_gallery)(context, owner.name)
    with context.db.read() as session:
        ids = _stored_ids(session, owner) if entry.person_digest else set()
    whom = [{"person_id": one} for one in ids if entry.person_digest in digests_of(owner.id, one)]
    for fields in [{"item_ids": entry.item_ids}] if entry.item_ids else whom:
        with suppress(NotFoundError):
            return erase(context, ErasureRequest.model_validate(place | fields))
    return None


def _stored_ids(session: Session, owner: Domain | Gallery) -> set[str]:
    """All that a digest may stand for. Some people are known only by the names of their rejected files."""
    if isinstance(owner, Domain):
        owner = session.get_one(Domain, owner.id)
        remembered = select(MemoryItem.person_id).join(Memory).where(Memory.domain_id == owner.id).distinct()
        ids = set(session.scalars(remembered)).union(
            *(upload.train_people for upload in owner.uploads), *(one.people for one in owner.evaluation_sets)
        )
        reports = [upload.report for upload in owner.uploads]
    else:
        enrolled = select(GalleryItem.person_id).where(GalleryItem.gallery_id == owner.id).distinct()
        ids = set(filter(None, session.scalars(enrolled)))
        reports = [*session.scalars(select(Job.result).where(Job.gallery_id == owner.id))]
    paths = (entry["path"] for report in filter(None, reports) for entry in report.get("rejected", ()))
    return ids.union(*(ids_in_path(path) | set(re.findall(r"[^\W_]+", path)) for path in paths))


def _list(session: Session, entry: ErasureView) -> Job:
    """An erasure of something that the backup never held."""
    place = {"domain": entry.job.domain} if entry.job.domain else {"gallery": entry.job.gallery}
    request = {**place, "not_removed": [receipts.BACKUPS], REPEATS: entry.job.id}
    job = record_erasure(
        session, entry.owner_id, request, {}, digest=entry.person_digest, item_ids=entry.item_ids
    )
    job.result = receipts.receipt(request, {}, [])
    transitions.end_stage(job.stage("erase"), "succeeded")
    return job


def _run_erase_stages(context: Context) -> None:
    """Now, so that a restored installation holds none of their bytes even if no worker ever starts."""
    with context.db.read() as session:
        waiting = select(Stage.id).where(Stage.name == "erase", Stage.state == "queued").order_by(Stage.id)
        stage_ids = session.scalars(waiting).all()
    for stage_id in stage_ids:
        if lease := leases.claim(context, stage_id):
            run_erasure(Attempt(context, lease))
