"""Writing, reading and expiring the audit log."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache, partial
from itertools import groupby
from time import monotonic
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python
from sqlalchemy import ColumnElement, delete, func, insert, select, update
from sqlalchemy.orm import Bundle, Session

from reidloop_services.access.roles import READ_IDS, SEARCH, Action, Caller, Effect
from reidloop_services.access.schemas import AuditFilters, AuditView
from reidloop_services.access.tables import NO_SEARCH, ApiKey, AuditEntry, Ticket
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import UnavailableError
from reidloop_services.core.health import outages_as_errors
from reidloop_services.core.names import is_valid_name
from reidloop_services.core.paging import Page, Paging
from reidloop_services.core.personal_data import Held, Kind, PersonalData
from reidloop_services.core.settings import Settings

BATCH = 1000
NEW_ENTRY = insert(AuditEntry).inline()
REFRESHES_SHARE_AN_ENTRY = timedelta(minutes=10)
# A spreadsheet may split cells at a semicolon, whatever the file's own separator, so each part is guarded.
FORMULA_START = re.compile(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])")  # noqa: RUF001

ENTRIES = Kind("audit_entries", "Which key did what", "REIDLOOP_AUDIT_RETENTION_DAYS have passed")


class Subject(NamedTuple):
    domain: str | None = None
    gallery: str | None = None
    job_id: str | None = None


@dataclass
class Event:
    """One call, from the check of its caller's rights to its outcome.

    A change is logged before it is made, and a disclosure before its reply is sent.
    """

    context: Context
    caller: Caller
    action: Action
    domain: str | None = None
    gallery: str | None = None
    target: str | None = None
    job_id: str | None = None
    images: list[int] = field(default_factory=list)  # a page's, which get no entries of their own
    saw_images: bool = False
    is_refresh: bool = False  # a page that is open asks for itself again
    has_ended: bool = False
    _entry_id: int | None = None
    _began: float = field(default_factory=monotonic)

    def begin(self) -> None:
        self.caller.require(self.action)
        if self.domain is not None or self.gallery is not None:
            self.caller.require_gallery(self.gallery)
        if self.action.effect is Effect.CHANGES:
            self._write("started")

    def concerns(self, domain: str | None, gallery: str | None) -> None:
        """For a subject that is known only once the call has begun."""
        self.domain, self.gallery = domain, gallery
        self.caller.require_gallery(gallery if domain is None else None)
        if self.action.effect is Effect.CHANGES:
            self._write("started")

    def end(self, outcome: str) -> None:
        self.has_ended = True
        if self.action.effect is Effect.READS and outcome != "forbidden":
            return
        try:
            with outages_as_errors():
                self._write(outcome)
        except UnavailableError:
            # A change that was made must not be answered as one that failed.
            if self.action.effect is Effect.DISCLOSES and outcome == "ok":
                raise

    def log_ids_shown(self, *subjects: Subject) -> None:
        """Write an entry for each site, gallery or job whose people the reply may name."""
        unlogged = dict.fromkeys(subjects)
        if unlogged and self.is_refresh:
            recent = select(AuditEntry.domain, AuditEntry.gallery, AuditEntry.job_id).where(
                AuditEntry.at > now() - REFRESHES_SHARE_AN_ENTRY,
                AuditEntry.action == READ_IDS.name,
                AuditEntry.key_id == self.caller.key_id,
            )
            with self.context.db.read() as session:
                for logged in session.execute(recent):
                    unlogged.pop(Subject(*logged), None)
        if unlogged:
            entry = insert(AuditEntry).values(action=READ_IDS.name, outcome="ok", **self._who())
            with self.context.db.append() as session:
                session.execute(entry, [subject._asdict() for subject in unlogged])

    def log_effect(self, session: Session, subject: Subject) -> None:
        """Add an entry for a further place that the change reaches, in the transaction that makes it."""
        session.add(AuditEntry(action=self.action.name, outcome="ok", **self._who(), **subject._asdict()))

    def _who(self) -> dict[str, object]:
        return {"key_id": self.caller.key_id, "key_name": self.caller.name, "role": self.caller.role}

    def _write(self, outcome: str) -> None:
        subject = {
            "domain": self.domain,
            "gallery": self.gallery,
            "target": self.target,
            "job_id": self.job_id,
        }
        # A request may name anything; what cannot be a name names nothing here.
        named = {column: text for column, text in subject.items() if text and is_valid_name(text)}
        if self.images:
            named["target"] = f"images {_as_ranges(self.images)}"
        values = named | {
            "outcome": outcome,
            "saw_images": self.saw_images,
            "seconds": monotonic() - self._began,
        }
        if self.action.effect is not Effect.CHANGES:  # it is written once, and so needs no id
            self.context.db.append_row(NEW_ENTRY, action=self.action.name, **self._who(), **values)
            return
        with self.context.db.append() as session:
            if self._entry_id is None:
                entry = insert(AuditEntry).values(action=self.action.name, **self._who(), **values)
                self._entry_id = session.scalar(entry.returning(AuditEntry.id))
            else:
                session.execute(update(AuditEntry).where(AuditEntry.id == self._entry_id).values(values))


def list_audit(context: Context, paging: Paging, filters: AuditFilters) -> Page[AuditView]:
    query = select(AuditEntry).where(*_conditions(filters))
    with context.db.read() as session:
        entries, cursors = paging.fetch(session, query, AuditEntry.id, newest_first=True)
    return Page(items=[AuditView.model_validate(entry) for entry in entries], **cursors)


def _conditions(filters: AuditFilters) -> Iterator[ColumnElement[bool]]:
    if filters.action not in (None, SEARCH.name):
        yield NO_SEARCH  # SQLite uses a partial index only if the query repeats its condition.
    for column, value in filters.model_dump(exclude_none=True).items():
        if column in ("since", "before"):
            yield AuditEntry.at >= value if column == "since" else AuditEntry.at < value
        else:
            yield (
                AuditEntry.outcome != "ok"
                if (column, value) == ("outcome", "not_ok")
                else getattr(AuditEntry, column) == value
            )


def audit_csv(context: Context, filters: AuditFilters) -> Iterator[bytes]:
    """Newest first. The byte order mark tells a spreadsheet that it is UTF-8."""
    yield codecs.BOM_UTF8 + _lines([AuditView.model_fields])
    columns = Bundle[Any]("entry", *(getattr(AuditEntry, name) for name in AuditView.model_fields))
    query, paging = select(columns).where(*_conditions(filters)), Paging(BATCH)
    while True:
        with context.db.read() as session:
            entries, cursors = paging.fetch(session, query, AuditEntry.id, newest_first=True)
        yield _lines(to_jsonable_python([*map(tuple, entries)]))
        if cursors["next"] is None:
            return
        paging = Paging(BATCH, cursors["next"])


def expire_audit_entries(context: Context) -> None:
    oldest = now() - timedelta(days=context.settings.audit_retention_days)
    due = select(AuditEntry.id).where(AuditEntry.at < oldest).limit(BATCH)
    while True:
        with context.db.write() as session:
            removal = delete(AuditEntry).where(AuditEntry.id.in_(due)).returning(AuditEntry.id)
            if len(session.scalars(removal).all()) < BATCH:
                return


def as_target(kind: str, numbers: Iterable[int]) -> str:
    """Such as "items 1-3, 7", or only their count where that would be too long."""
    distinct = set(numbers)
    return listed if is_valid_name(listed := f"{kind} {_as_ranges(distinct)}") else f"{len(distinct)} {kind}"


def _as_ranges(numbers: Iterable[int]) -> str:
    """Such as 1-3, 7."""
    runs = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    ends = ((run[0][1], run[-1][1]) for run in ([*group] for _, group in runs))
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in ends)


def _lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    guarded = cache(partial(FORMULA_START.sub, r"\1'"))  # Most cells repeat.
    csv.writer(text).writerows(
        [guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue().encode()


class Access(PersonalData):
    backed_up = (ApiKey, AuditEntry)
    left_out = (Ticket,)  # everyone signs in again
    kinds = (ENTRIES,)
    expiries = (expire_audit_entries,)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        count, newest = session.execute(select(func.count(AuditEntry.id), func.max(AuditEntry.at))).one()
        if count:
            yield Held(ENTRIES, deadline=newest + timedelta(days=settings.audit_retention_days), amount=count)
