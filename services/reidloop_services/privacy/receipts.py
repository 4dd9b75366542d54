"""What an erasure says of itself, above all of what it did not reach."""

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.errors import NotFoundError
from reidloop_services.galleries.index.roll_call import call_roll
from reidloop_services.galleries.index.segments import wipe_removed
from reidloop_services.objects.trash import empty_trash
from reidloop_services.privacy.job import AcceptedErasure, Receipt
from reidloop_services.privacy.orphans import remove_leftovers

BACKUPS = "Backups made earlier still hold the data."
DIGEST = "A digest of the person's id stays in the list of erasures."
DISK = "Freed disk blocks are not overwritten."
POSTGRESQL = "PostgreSQL keeps deleted rows' bytes until it reuses their pages, and in its write-ahead log."
SILENT_PROCESS = (
    "An API process did not answer. If it is frozen and not dead, its memory may hold the vectors."
)
UNKNOWN_VERSIONING = (
    "The bucket does not say whether it keeps old versions of objects. If it does, they remain."
)


def remove_remnants(context: Context, of_gallery: bool = False) -> list[str]:
    """Remove all that the store and the database still keep of deleted data, and say what is beyond reach."""
    unconfirmed = []
    if of_gallery:
        wipe_removed(context)
        unconfirmed = [] if call_roll(context) else [SILENT_PROCESS]
    remove_leftovers(context)
    empty_trash(context)
    context.db.rewrite_file()
    notes = [] if context.db.is_sqlite else [POSTGRESQL]
    if not context.store.forget_old_versions():
        notes.append(UNKNOWN_VERSIONING)
    return [*notes, *unconfirmed, DISK]


def receipt(request: AcceptedErasure, removed: dict[str, int], remnants: list[str]) -> Receipt:
    outcome = {"removed": removed, "not_removed": [*request.not_removed, *remnants]}
    return Receipt(**request.model_dump(exclude_unset=True) | outcome, completed_at=now().isoformat())


def nothing_stored(place: str | None) -> NotFoundError:
    return NotFoundError(
        "person_not_found",
        f"Nothing is stored under that person id in {place!r}. If the person was in a "
        "site's footage, the model's weights may still have learned from them. Check the id, or look for "
        "the person by photo.",
    )
