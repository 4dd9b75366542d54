from collections.abc import Iterator
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_services.access.audit import expire_audit_entries
from reidloop_services.access.tables import ApiKey, AuditEntry, Ticket
from reidloop_services.declaration import Held, Kind, PersonalData
from reidloop_services.settings import Settings

ENTRIES = Kind("audit_entries", "Which key did what", "REIDLOOP_AUDIT_RETENTION_DAYS have passed")


class Access(PersonalData):
    backed_up = (ApiKey, AuditEntry)
    left_out = (Ticket,)  # everyone signs in again
    kinds = (ENTRIES,)
    expiries = (expire_audit_entries,)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        count, newest = session.execute(select(func.count(AuditEntry.id), func.max(AuditEntry.at))).one()
        if count:
            yield Held(ENTRIES, deadline=newest + timedelta(days=settings.audit_retention_days), amount=count)
