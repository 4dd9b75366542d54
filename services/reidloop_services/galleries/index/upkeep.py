"""The sweeper's care of indexes. No chore reads an item's row, so a large gallery costs it no more."""

from datetime import timedelta

from sqlalchemy import delete, exists, or_, select

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.galleries.index.building import needs_index
from reidloop_services.galleries.index.job import INDEXING, IndexRequest
from reidloop_services.galleries.index.segments import give_up, wipe_removed
from reidloop_services.galleries.switching import incoming_versions
from reidloop_services.galleries.tables import Gallery, Removal, StoredSegment
from reidloop_services.jobs.scheduling import dispatch
from reidloop_services.jobs.tables import ACTIVE, Job
from reidloop_services.objects.trash import discard
from reidloop_services.storage import keys

REWRITE_PAUSE = timedelta(minutes=1)  # or steady expiry would rewrite a segment at every round
FAILURE_PAUSE = timedelta(minutes=10)
REMOVALS_KEPT = timedelta(hours=1)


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
