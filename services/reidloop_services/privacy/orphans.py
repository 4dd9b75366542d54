"""Objects that no row names: what lost attempts and broken uploads leave behind."""

import re
from collections.abc import Iterable

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.objects import delete_objects, store_is_ours
from reidloop_services.core.personal_data import PersonalData
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import StoredObject
from reidloop_services.jobs.tables import Stage
from reidloop_services.privacy.registry import BEYOND_GALLERIES, FEATURES

ATTEMPT_FOLDER = re.compile(r"/(?P<job_id>[0-9a-f]{32})/(?P<stage>[a-z]+)-(?P<attempt>\d+)/")


def referenced_keys(context: Context) -> set[str]:
    with context.db.read() as session:
        return _named_by(session, FEATURES)


def _named_by(session: Session, features: Iterable[PersonalData]) -> set[str]:
    queries = (select(column).where(column.is_not(None)) for one in features for column in one.objects)
    return {key for query in queries for key in session.scalars(query)}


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
    delete_objects(context, (found.key for found in orphans & suspects))
    return orphans - suspects


def remove_leftovers(context: Context) -> None:
    """Delete at once what ended attempts wrote of sites and never recorded, since no row can name it now."""
    if not store_is_ours(context):
        return
    listed = [found.key for found in context.store.list(keys.DOMAINS)]  # before the rows are read
    with context.db.read() as session:
        attempts = select(Stage.job_id, Stage.name, Stage.attempt).where(Stage.state == "running")
        running = {(job_id, name, str(attempt)) for job_id, name, attempt in session.execute(attempts)}
        referenced = _named_by(session, BEYOND_GALLERIES)
    made = (ATTEMPT_FOLDER.search(key) for key in listed if key not in referenced)
    delete_objects(context, (found.string for found in made if found and found.groups() not in running))
