"""What the API shows of a site, its updates and its memory, which depends on the versions that learned it."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from pydantic import TypeAdapter
from sqlalchemy import func, select
from sqlalchemy.orm import Session, selectinload

from reidloop_engine.audit.summary import summarise_audit
from reidloop_engine.data.listing import Report
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Json
from reidloop_services.core.errors import NotFoundError
from reidloop_services.core.paging import Page, Paging
from reidloop_services.core.settings import Settings
from reidloop_services.jobs.service import JobView, find_job
from reidloop_services.jobs.tables import Job
from reidloop_services.models.recipes import Departures, departures, dump_recipe, requestable
from reidloop_services.models.service import current_memory_id, find_version
from reidloop_services.models.tables import Version, VersionDomain
from reidloop_services.sites.evaluation_sets import deadline_of
from reidloop_services.sites.schemas import (
    DomainView,
    ExpiredSet,
    MemoryItemView,
    MemoryPage,
    MemoryPrivacy,
    UpdateOptions,
    UploadView,
)
from reidloop_services.sites.service import find_domain
from reidloop_services.sites.tables import Domain, Memory, MemoryItem, Upload
from reidloop_services.updates.job import UPDATE
from reidloop_services.updates.recipes import resolve_recipe

NOT_AUDITED = (
    "This memory has no privacy report. Each image starts from one real photograph with its head blurred, "
    "and stays close to it: clothes, bags and the scene can be recognised. It is pseudonymous, not anonymous."
)


def get_domain(context: Context, name: str) -> DomainView:
    with context.db.read() as session:
        return describe(session, context.settings, [find_domain(session, name)])[0]


def list_domains(context: Context, paging: Paging) -> Page[DomainView]:
    with context.db.read() as session:
        query = select(Domain).options(selectinload(Domain.uploads), selectinload(Domain.evaluation_sets))
        domains, cursors = paging.fetch(session, query, Domain.number)
        return Page(items=describe(session, context.settings, domains), **cursors)


def describe(session: Session, settings: Settings, domains: Sequence[Domain]) -> list[DomainView]:
    learned = set(
        session.scalars(select(Memory.domain_id).join(VersionDomain).join(Version).where(Version.live))
    )

    def view(domain: Domain) -> DomainView:
        uploads = [_upload_view(upload) for upload in domain.uploads]
        reports = [upload.report for upload in uploads if upload.report]
        usable = [report for report in reports if not report.errors]
        held = [one for one in domain.stored_sets if one.key]
        deadlines = [deadline_of(one, settings) for one in held]
        return DomainView(
            name=domain.name,
            created_at=domain.created_at,
            report=(usable or reports)[-1] if reports else None,
            in_live_model=domain.id in learned,
            keep_evaluation_set=domain.keep_evaluation_set and settings.keep_photographs,
            evaluation_retention_days=domain.evaluation_retention_days,
            evaluation_set_expires_at=max(filter(None, deadlines), default=None) if all(deadlines) else None,
            evaluation_deadline_removed=domain.evaluation_deadline_removed,
            evaluation_set_uploaded_at=min((one.upload.created_at for one in held), default=None),
            expired_evaluation_set=None if held else _expired_set(domain),
            evaluation_images=domain.evaluation_images,
            uploads=uploads,
        )

    return [view(domain) for domain in domains]


def _expired_set(domain: Domain) -> ExpiredSet | None:
    last = max(domain.stored_sets, key=lambda one: one.created_at, default=None)
    if last is None or last.expired_at is None:
        return None
    return ExpiredSet(
        expired_at=last.expired_at, uploaded_at=last.upload.created_at, images=last.images, kind=last.kind
    )


def _upload_view(upload: Upload) -> UploadView:
    return UploadView(
        id=upload.id,
        created_at=upload.created_at,
        retained_until=None if upload.purged_at else upload.retained_until,
        purged_at=upload.purged_at,
        report=upload.report,
        label_review=upload.label_review,
    )


def latest_jobs(context: Context, name: str, limit: int) -> list[JobView]:
    with context.db.read() as session:
        own = select(Job).where(Job.domain_id == find_domain(session, name).id)
        return [JobView.of(job) for job in session.scalars(own.order_by(Job.number.desc()).limit(limit))]


def memory_image_url(name: str, item_id: int) -> str:
    return f"/v1/domains/{quote(name, safe='')}/memory/{item_id}"


def list_memory(context: Context, name: str, paging: Paging, version: int | None) -> MemoryPage:
    with context.db.read() as session:
        domain = find_domain(session, name)
        if version is not None:
            find_version(session, version)
        memory_id = current_memory_id(session, domain.id, version)
        privacy = privacy_of(session.get(Memory, memory_id) if memory_id else None)
        own = select(MemoryItem).where(MemoryItem.memory_id == memory_id)
        items, cursors = paging.fetch(session, own, MemoryItem.id)
    return MemoryPage(
        items=[
            MemoryItemView(
                person_id=item.person_id,
                image_url=memory_image_url(name, item.id),
                model_labelled=item.model_labelled,
                group=item.group_number,
            )
            for item in items
        ],
        privacy=privacy,
        **cursors,
    )


def memories_of(session: Session, domain_id: str) -> dict[str, Memory]:
    """By id, oldest first."""
    own = select(Memory).where(Memory.domain_id == domain_id).order_by(Memory.created_at)
    return {memory.id: memory for memory in session.scalars(own)}


def privacy_of(memory: Memory | None) -> MemoryPrivacy:
    if memory is None:
        return MemoryPrivacy(audited=False, note="The site has no memory.")
    note = " ".join(memory.audit["notes"]) if memory.audit else NOT_AUDITED
    found = MemoryPrivacy.model_validate({"audited": bool(memory.audit), "note": note, "audit": memory.audit})
    found.summary = summarise_audit(found.audit)
    return found


def count_memory_images(context: Context, name: str) -> int:
    """In all of the site's memories."""
    with context.db.read() as session:
        own = Memory.domain_id == find_domain(session, name).id
        return session.scalars(select(func.count(MemoryItem.id)).join(Memory).where(own)).one()


def memory_png(context: Context, name: str, item_id: int) -> bytes:
    with context.db.read() as session:
        own = select(MemoryItem.key).join(Memory).where(Memory.domain_id == find_domain(session, name).id)
        key = session.scalar(own.where(MemoryItem.id == item_id))
    if key is None:
        raise NotFoundError(
            "image_not_found", f"The memory of {name!r} has no image {item_id}. List it again."
        )
    return context.store.get(key)


# What an update works on and with, beyond what every job tells of itself.


class UpdateSummary(NamedTuple):
    recipe: Departures | None  # None if it learns nothing
    report: Report | None
    has_upload: bool  # without it, there is nothing to retry


def summarise_update(context: Context, job_id: str) -> UpdateSummary | None:
    """None for a job of another kind."""
    with context.db.read() as session:
        job = find_job(session, job_id)
        if not UPDATE.includes(job):
            return None
        request, upload = (
            UPDATE.request_of(job),
            session.get(Upload, job.upload_id) if job.upload_id else None,
        )
        return UpdateSummary(
            departures(dump_recipe(request.recipe)) if request.train else None,
            TypeAdapter(Report).validate_python(upload.report) if upload and upload.report else None,
            upload is not None and upload.purged_at is None,
        )


def last_options(context: Context, upload_id: str) -> Json:
    """Those that learn the upload again as it last was. A held version hands on no recipe."""
    with context.db.read() as session:
        updates = select(Job).where(Job.upload_id == upload_id, UPDATE.jobs).order_by(Job.number.desc())
        request = UPDATE.request_of(session.scalars(updates.limit(1)).one())
    base, overrides = requestable(dump_recipe(request.recipe))
    if not any("memory.people_per_group" in one for one in request.overrides):
        # An earlier release's recipe remembered people unasked, which must not become an override.
        overrides = [one for one in overrides if one != "memory.people_per_group=1"]
    return {"recipe": base, "set": [f"name={request.recipe.name}", *overrides], "fresh": request.fresh}


def next_recipe(context: Context) -> Departures:
    """What an update gets that names no recipe."""
    with context.db.read() as session:
        recipe = resolve_recipe(session, UpdateOptions.model_validate({}))
    return departures(dump_recipe(recipe))
