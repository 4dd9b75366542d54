"""Objects that no row names: what lost attempts and broken uploads leave behind."""

import re

import structlog
from sqlalchemy import select

from reidloop_services.context import Context
from reidloop_services.domains.tables import EvaluationSet, Memory, MemoryItem, Upload
from reidloop_services.footage.tables import Video
from reidloop_services.galleries.tables import GalleryItem, StoredSegment
from reidloop_services.jobs.tables import Artifact, Stage
from reidloop_services.models.tables import Version
from reidloop_services.objects.tables import Installation
from reidloop_services.storage import keys
from reidloop_services.storage.store import MissingObjectError, StoredObject
from reidloop_services.transfers.tables import TransferPart

SITE_COLUMNS = (
    Upload.archive_key,
    EvaluationSet.key,
    Memory.style_key,
    MemoryItem.key,
    Artifact.key,
    Video.key,
    Video.crops_key,
)
KEY_COLUMNS = (
    *SITE_COLUMNS,
    Version.weights_key,
    Version.maps_key,
    GalleryItem.image_key,
    StoredSegment.key,
    TransferPart.key,
)
MARKER = "installation"
ATTEMPT_FOLDER = re.compile(r"/(?P<job_id>[0-9a-f]{32})/(?P<stage>[a-z]+)-(?P<attempt>\d+)/")


def referenced_keys(context: Context) -> set[str]:
    with context.db.read() as session:
        queries = (select(column).where(column.is_not(None)) for column in KEY_COLUMNS)
        return {key for query in queries for key in session.scalars(query) if key}


def store_is_ours(context: Context) -> bool:
    """Against another database's store, every object would look like an orphan."""
    with context.db.read() as session:
        installation = session.scalars(select(Installation.id)).one().encode()
    try:
        return context.store.get(MARKER) == installation
    except MissingObjectError:
        context.store.put_bytes(MARKER, installation)
        return True


def remove_orphans(context: Context, suspects: set[StoredObject]) -> set[StoredObject]:
    """Delete the last search's `suspects` that are unchanged and still have no row. Return the new ones.

    An object is written before its row, so a single sighting proves nothing.
    """
    if not store_is_ours(context):
        structlog.get_logger().error("the store belongs to another database; no orphan is removed")
        return set()
    with context.db.read() as session:
        running = set(session.scalars(select(Stage.job_id).where(Stage.state == "running")))
    referenced = referenced_keys(context)
    orphans = {
        found
        for prefix in keys.TOP_LEVEL
        for found in context.store.list(prefix)
        if found.key not in referenced and running.isdisjoint(found.key.split("/"))
    }
    context.store.delete(found.key for found in orphans & suspects)
    return orphans - suspects


def remove_leftovers(context: Context) -> None:
    """Delete at once what ended attempts wrote of sites and never recorded, since no row can name it now."""
    if not store_is_ours(context):
        return
    listed = [found.key for found in context.store.list(keys.DOMAINS)]  # before the rows are read
    with context.db.read() as session:
        attempts = select(Stage.job_id, Stage.name, Stage.attempt).where(Stage.state == "running")
        running = {(job_id, name, str(attempt)) for job_id, name, attempt in session.execute(attempts)}
        referenced = {key for column in SITE_COLUMNS for key in session.scalars(select(column))}
    context.store.delete(
        key
        for key in listed
        if key not in referenced
        and (made_by := ATTEMPT_FOLDER.search(key))
        and made_by.groups() not in running
    )
