"""What an erasure says of itself, above all of what it did not reach."""

from collections.abc import Mapping

from reidloop_services.context import Context
from reidloop_services.db.base import Json, now
from reidloop_services.errors import NotFoundError
from reidloop_services.galleries.index.roll_call import call_roll
from reidloop_services.galleries.index.segments import wipe_removed
from reidloop_services.objects.trash import empty_trash
from reidloop_services.privacy.orphans import remove_leftovers

BACKUPS = "Backups made earlier still hold the data."
WEIGHTS = "Model versions that learned this site keep their weights: they are not unlearned."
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


def receipt(request: Json, removed: Mapping[str, int], remnants: list[str]) -> Json:
    return request | {
        "removed": removed,
        "not_removed": [*request["not_removed"], *remnants],
        "completed_at": now().isoformat(),
    }


def nothing_stored(request: Json) -> NotFoundError:
    place = "domain" if "domain" in request else "gallery"
    return NotFoundError(
        "person_not_found",
        f"Nothing is stored under that person id in the {place} {request[place]!r}. If the person was in a "
        "site's footage, the model's weights may still have learned from them. Check the id, or look for "
        "the person by photo.",
    )
