"""Sites and their uploads."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from reidloop_services.context import Context
from reidloop_services.domains.deadlines import deadline_of
from reidloop_services.domains.schemas import DomainView, ExpiredSet, UploadView
from reidloop_services.domains.service import find_domain
from reidloop_services.domains.tables import Domain, Memory, Upload
from reidloop_services.models.tables import Version, VersionDomain
from reidloop_services.paging import Page, Paging
from reidloop_services.settings import Settings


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
        held = [one for one in domain.evaluation_sets if one.key]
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
    last = max(domain.evaluation_sets, key=lambda one: one.created_at, default=None)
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
