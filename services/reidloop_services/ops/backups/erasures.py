"""Erasing again, in a restored installation, what was erased after its backup was made."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field, ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.access.keys import Revocation, list_revocations, revoke_again
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import InvalidError, NotFoundError
from reidloop_services.core.personal_data import Place
from reidloop_services.erased.people import digests_of, track_digest
from reidloop_services.erased.tables import Erasure
from reidloop_services.galleries.personal_data import expire_gallery_items
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import options_by_id, put_gallery
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.service import JobView
from reidloop_services.jobs.tables import Job, Stage
from reidloop_services.ops.backups import format
from reidloop_services.ops.backups.format import is_left_out
from reidloop_services.ops.schema import metadata
from reidloop_services.people.personal_data import expire_people
from reidloop_services.privacy.erase_stage import run_erasure
from reidloop_services.privacy.erasure import delete_place, erase
from reidloop_services.privacy.job import BACKUPS, ERASE, ERASURE, AcceptedErasure, Receipt, receipt_for
from reidloop_services.privacy.registry import features_of, places_by_id
from reidloop_services.privacy.schemas import ErasureRequest, ErasureView
from reidloop_services.sites.evaluation_sets import (
    choose_retentions,
    chosen_retentions,
    expire_evaluation_sets,
)

FORMAT = 2
ERASED = "whoever was erased since is back"
RESTRICTED = (
    "a key that was revoked since works again, each gallery has the retention and keep_images that it had "
    "then, and the ids of items that were enrolled since will be given to new items"
)


# What else may change after a backup and must not be undone by its restore. It travels with the erasures.


class Restrictions(BaseModel):
    as_of: AwareDatetime
    revoked_keys: list[Revocation]
    galleries: dict[str, GalleryOptions] = Field(description="By the gallery's id")
    counters: dict[str, Annotated[int, Field(ge=0, lt=2**63)]] = Field(
        description="The last id that each table gave out"
    )
    evaluation_retention_days: dict[str, Annotated[float, Field(ge=0, le=36500)]] = Field(
        {}, description="By the id of each site that has chosen a deadline"
    )
    evaluation_deadlines_removed: list[str] = Field([], description="The ids of the sites that have none")


def read_restrictions(context: Context) -> Restrictions:
    with context.db.read() as session:
        counters = format.read_counters(session.connection(), metadata.sorted_tables)
        chosen = chosen_retentions(session)
        return Restrictions(
            as_of=now(),
            revoked_keys=list_revocations(session),
            galleries=options_by_id(session),
            counters={table: last for table, last in counters.items() if not is_left_out(table)},
            evaluation_retention_days={site: days for site, days in chosen.items() if days is not None},
            evaluation_deadlines_removed=[site for site, days in chosen.items() if days is None],
        )


def revoke_keys(context: Context, listed: Restrictions) -> list[str]:
    """Gives the names of those that the backup had in use."""
    with context.db.write() as session:
        return revoke_again(session, listed.revoked_keys)


def set_gallery_options(context: Context, listed: Restrictions, backed_up_at: datetime) -> list[str]:
    """Gives the galleries that changed. What has expired under the new options goes now."""
    if listed.as_of < backed_up_at:
        return []
    with context.db.read() as session:
        places, restored = places_by_id(session), options_by_id(session)
    changed = {
        places[id].name: listed.galleries[id]
        for id in restored
        if listed.galleries.get(id, restored[id]) != restored[id]
    }
    for name, options in changed.items():
        keep_images = options.keep_images and context.settings.keep_photographs
        put_gallery(context, name, options.model_copy(update={"keep_images": keep_images}))
    expire_gallery_items(context)
    expire_people(context)
    return sorted(changed)


def set_evaluation_deadlines(context: Context, listed: Restrictions | None, backed_up_at: datetime) -> None:
    """A set whose deadline has passed since the backup goes now."""
    if listed and listed.as_of >= backed_up_at:
        chosen = dict.fromkeys(listed.evaluation_deadlines_removed) | listed.evaluation_retention_days
        with context.db.write() as session:
            choose_retentions(session, chosen)
    expire_evaluation_sets(context)


def skip_used_ids(context: Context, listed: Restrictions | None, erasures: Sequence[ErasureView]) -> None:
    """A program may still hold an id that was given out after the backup. It must not name another item."""
    erased = max((one for entry in erasures for one in entry.item_ids or ()), default=0)
    with context.db.write() as session:
        connection, tables = session.connection(), metadata.sorted_tables
        known = (
            format.read_counters(connection, tables),
            listed.counters if listed else {},
            {"gallery_items": erased},
        )
        last = {table.name: max(each.get(table.name, 0) for each in known) for table in tables}
        format.set_counters(connection, tables, last)


# The file of `reidloop erasures --export`. Format 1 has the erasures alone.


class ErasureList(BaseModel):
    format: int = Field(le=FORMAT)
    erasures: list[ErasureView]
    restrictions: Restrictions | None = None


def parse_erasures(content: bytes) -> ErasureList:
    """A bare list may be one page of many, and is refused."""
    try:
        listed = ErasureList.model_validate_json(content.decode("utf-8-sig"))
    except (ValidationError, UnicodeDecodeError):
        raise InvalidError(
            "unusable_erasures",
            "The list of erasures cannot be read, or comes from a newer release. "
            "Make it with `reidloop erasures --export FILE`.",
        ) from None
    if any(entry.digest_withheld for entry in listed.erasures):  # each would delete its whole site or gallery
        raise InvalidError(
            "unusable_erasures", "The list does not say who was erased. Export it with an admin's key."
        )
    return listed


def what_is_unknown(listed: ErasureList | None, backed_up_at: datetime) -> str:
    def unknown(cause: str, since: datetime, *effects: str) -> str:
        moment = since.isoformat(timespec="seconds")
        return f"{cause}, the restore cannot know what changed after {moment}: {', '.join(effects)}."

    if listed is None:
        return unknown("Without --erasures", backed_up_at, ERASED, RESTRICTED)
    if listed.restrictions is None:
        return unknown("With a list of erasures alone (format 1)", backed_up_at, RESTRICTED)
    if listed.restrictions.as_of < backed_up_at:
        return unknown("With a list that is older than the backup", backed_up_at, ERASED, RESTRICTED)
    return unknown("Even with this list", listed.restrictions.as_of, ERASED, RESTRICTED)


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
    request = AcceptedErasure(**place.named, not_removed=[BACKUPS], repeats=first.id)
    job = ERASURE.create(session, request)
    ERASURE.conclude(job, receipt_for(request, {}))
    scheduler.end_stage(job.stage(ERASE.name), "succeeded")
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
        if lease := scheduler.claim(context, stage_id):
            run_erasure(Attempt(context, lease))
