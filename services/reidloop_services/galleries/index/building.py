"""The job that builds a large gallery's index, and the sweeper's chores that keep it current."""

from datetime import timedelta
from time import monotonic
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import delete, exists, or_, select
from sqlalchemy.orm import Session

from reidloop_engine.search.index import Segment
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import LARGEST_ID, now
from reidloop_services.core.objects import discard, empty_trash
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.galleries.index.cache import call_roll
from reidloop_services.galleries.index.segments import (
    ItemReader,
    give_up,
    relabelled_since,
    removed_since,
    stored_segments,
    wipe_removed,
    writing,
)
from reidloop_services.galleries.tables import Gallery, Removal, StoredSegment
from reidloop_services.galleries.versions import incoming_versions
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.kinds import JobKind, NoOutput, Step
from reidloop_services.jobs.scheduler import dispatch
from reidloop_services.jobs.tables import ACTIVE, Job

SEGMENT_ITEMS = 65_536
NEWCOMERS = 2048  # so many later items are searched exactly before they join the index
TURN_SECONDS = 5  # then the job lets erasures and promotions pass

REWRITE_PAUSE = timedelta(minutes=1)  # or steady expiry would rewrite a segment at every round
FAILURE_PAUSE = timedelta(minutes=10)
REMOVALS_KEPT = timedelta(hours=1)


class IndexRequest(BaseModel):
    gallery: str


class IndexResult(BaseModel):
    indexed: int


# Not on `cpu`, where the import that fills the gallery would keep it waiting.
BUILD = Step("index", "control", "reidloop_services.galleries.index.building:run_index", NoOutput)
INDEXING = JobKind("index", IndexRequest, IndexResult, (BUILD,))


# Building the segments that an index lacks, one at a time, so that a later attempt goes on from there.


class Gap(NamedTuple):
    after_id: int
    last_id: int = LARGEST_ID
    replaces: str | None = None


def needs_index(session: Session, settings: Settings, gallery: Gallery, version: int) -> bool:
    """It reads the segments' rows, and no item."""
    return _next_gap(session, settings, gallery, version) is not None


def prepare_index(attempt: Attempt, gallery_id: str, version: int) -> bool:
    """Before a switch, once the incoming version has a vector for every item. API processes then hold it.

    False if the stage has gone back to its queue, to go on later.
    """
    if whole := _take_a_turn(attempt, gallery_id, version):
        call_roll(attempt.context)
    return whole


def run_index(attempt: Attempt) -> None:
    gallery_id = attempt.job.gallery_id or ""
    if not _take_a_turn(attempt, gallery_id):
        return
    with attempt.finish() as (session, stage):
        gallery = session.get_one(Gallery, gallery_id)
        indexed = 0 if gallery.version is None else _indexed(session, gallery, gallery.version)
        INDEXING.conclude(stage.job, IndexResult(indexed=indexed))


def _take_a_turn(attempt: Attempt, gallery_id: str, version: int | None = None) -> bool:
    """Whether the index is whole. If not, the stage is queued again."""
    reader, began = ItemReader(attempt.context), monotonic()
    on_control = attempt.stage.queue == "control"  # on `gpu`, training would step in
    while _fill_a_gap(attempt, reader, gallery_id, version):
        if on_control and monotonic() - began > TURN_SECONDS:
            with attempt.write() as (session, stage):
                gallery = session.get(Gallery, gallery_id)
                wanted = gallery.version if gallery and version is None else version
                if gallery and wanted is not None and needs_index(session, attempt.settings, gallery, wanted):
                    scheduler.requeue(stage)
                    return False
    return True


def _indexed(session: Session, gallery: Gallery, version: int) -> int:
    return sum(one.item_count for one in stored_segments(session, gallery.id, version) if one.key)


def _next_gap(session: Session, settings: Settings, gallery: Gallery, version: int) -> Gap | None:
    segments = stored_segments(session, gallery.id, version)
    if not segments:
        return Gap(0) if gallery.item_count > settings.exact_search_items else None
    after_ids = [0, *(one.last_item_id for one in segments)]
    for after_id, one in zip(after_ids, segments, strict=False):
        if one.key is None or one.built_from > max(2 * one.item_count, NEWCOMERS):  # lost, or mostly wiped
            return Gap(after_id, one.last_item_id, one.id)
    newcomers = gallery.item_count - sum(one.item_count for one in segments)
    if newcomers <= min(NEWCOMERS, settings.exact_search_items):
        return None
    if segments[-1].built_from < SEGMENT_ITEMS:
        return Gap(after_ids[-2], replaces=segments[-1].id)
    return Gap(after_ids[-1])


def _fill_a_gap(attempt: Attempt, reader: ItemReader, gallery_id: str, version: int | None = None) -> bool:
    """By default in the index of the gallery's own version. False if there is none."""
    with attempt.db.read() as session:
        before = session.get(Gallery, gallery_id)
        if before is None or before.version is None:
            return False
        version = before.version if version is None else version
        gap = _next_gap(session, attempt.settings, before, version)
        if gap is None:
            return False
        share = _indexed(session, before, version) / before.item_count
        block = reader.block(session, gallery_id, version, gap.after_id, gap.last_id, SEGMENT_ITEMS)
    segment = Segment.compress(block)
    attempt.progress(share)
    with writing(attempt.context, gallery_id, segment) as (session, written):
        attempt.fence(session)
        gallery = session.get(Gallery, gallery_id)
        if gallery is None or _next_gap(session, attempt.settings, gallery, version) != gap:
            return True
        gone = removed_since(session, gallery, before.removals)
        held = set(segment.ids.tolist())
        to_wipe = sorted(held.intersection(gone.tolist()))
        if len(to_wipe) == len(segment):
            return True
        if gap.replaces:
            replaced = session.get_one(StoredSegment, gap.replaces)
            discard(session, replaced.key)
            session.delete(replaced)
            session.flush()
        stored = StoredSegment(
            gallery_id=gallery_id,
            version=version,
            last_item_id=int(segment.ids[-1]),
            built_from=len(segment),
            item_count=len(segment) - len(to_wipe),
            to_wipe=to_wipe,
            to_relabel=sorted(held.intersection(relabelled_since(session, gallery, before.removals))),
            **written._asdict(),
        )
        session.add(stored)
    if to_wipe:  # their erasure may be over already
        wipe_removed(attempt.context, StoredSegment.id == stored.id)
        empty_trash(attempt.context)
    return True


# The sweeper's care of indexes. No chore reads an item's row, so a large gallery costs it no more.


def maintain_indexes(context: Context) -> None:
    _drop_unused(context)
    wipe_removed(context, StoredSegment.written_at < now() - REWRITE_PAUSE)
    _notice_losses(context)
    _start_jobs(context)


def _drop_unused(context: Context) -> None:
    with context.db.write() as session:
        in_use = exists().where(
            Gallery.id == StoredSegment.gallery_id,
            # Half, so that a gallery at the limit does not go back and forth.
            Gallery.item_count > context.settings.exact_search_items // 2,
            or_(
                Gallery.version == StoredSegment.version,
                StoredSegment.version.in_(incoming_versions(session)),
            ),
        )
        discard(session, *session.scalars(delete(StoredSegment).where(~in_use).returning(StoredSegment.key)))
        session.execute(delete(Removal).where(Removal.created_at < now() - REMOVALS_KEPT))


def _notice_losses(context: Context) -> None:
    """Before a process that starts has to."""
    with context.db.read() as session:
        expected = session.execute(
            select(StoredSegment.gallery_id, StoredSegment.key, StoredSegment.size)
        ).all()
    folders = {keys.index(gallery_id) for gallery_id, _, _ in expected}
    sizes = {found.key: found.size for folder in folders for found in context.store.list(folder)}
    for _, key, size in expected:
        if key and sizes.get(key) != size:
            give_up(context, key, "It is gone, or has another size.")


def _start_jobs(context: Context) -> None:
    stopped_lately = (Job.state != "succeeded") & (Job.finished_at > now() - FAILURE_PAUSE)
    seen_to = exists().where(
        Job.gallery_id == Gallery.id, INDEXING.jobs, Job.state.in_(ACTIVE) | stopped_lately
    )
    large = select(Gallery).where(Gallery.item_count > context.settings.exact_search_items // 2, ~seen_to)
    with context.db.write() as session:
        for gallery in session.scalars(large).all():
            if gallery.version is not None and needs_index(
                session, context.settings, gallery, gallery.version
            ):
                INDEXING.create(session, IndexRequest(gallery=gallery.name), gallery_id=gallery.id)
    dispatch(context)
