"""What the store, the indexes and the database still keep of data whose rows are gone."""

from datetime import timedelta
from typing import NamedTuple

from reidloop_services.context import Context
from reidloop_services.galleries.index.roll_call import call_roll
from reidloop_services.galleries.index.segments import wipe_removed
from reidloop_services.objects.trash import empty_trash, undeleted
from reidloop_services.privacy.orphans import remove_leftovers
from reidloop_services.storage import keys
from reidloop_services.storage.store import RefusedDeletionError, describe_refusals

DISK = "Freed disk blocks are not overwritten."
POSTGRESQL = "PostgreSQL keeps deleted rows' bytes until it reuses their pages, and in its write-ahead log."
SILENT_PROCESS = (
    "An API process did not answer. If it is frozen and not dead, its memory may hold the vectors."
)
UNKNOWN_VERSIONING = (
    "The bucket does not say whether it keeps old versions of objects. If it does, they remain."
)


class Remnants(NamedTuple):
    notes: list[str]  # on what is beyond reach
    undeleted_objects: int


def remove_remnants(context: Context, owner_id: str, of_gallery: bool) -> Remnants | None:
    """None if a long reader of the database, such as a backup, still sees the deleted rows."""
    notes = [] if context.db.is_sqlite else [POSTGRESQL]
    if of_gallery:
        wipe_removed(context)
        notes += [] if call_roll(context) else [SILENT_PROCESS]
    remove_leftovers(context)
    empty_trash(context, retry_after=timedelta(0))
    if not context.db.scrub():
        return None
    with context.db.read() as session:
        refused = undeleted(session)
    try:
        notes += [] if context.store.forget_old_versions() else [UNKNOWN_VERSIONING]
    except RefusedDeletionError as error:
        refused |= error.reasons
    own = {
        key: why
        for key, why in refused.items()
        if keys.owner_of(key) == owner_id or key.startswith(keys.TRANSFERS)
    }
    if own:
        notes.append(f"{describe_refusals(own)} The data may still be there. It goes when the store allows.")
    return Remnants([*notes, DISK], len(own))
