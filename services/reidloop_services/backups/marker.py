"""The object that says a restore is unfinished. Its rows may still hold people who were erased."""

from contextlib import suppress

from reidloop_services.errors import UnavailableError
from reidloop_services.storage.store import MissingObjectError, Store

RESTORING = "restoring"


def unfinished_restore(store: Store) -> str | None:
    """The id of the installation that it was making."""
    with suppress(MissingObjectError):
        return store.get(RESTORING).decode()
    return None


def require_finished_restore(store: Store) -> None:
    if unfinished_restore(store):
        raise UnavailableError(
            "restore_unfinished",
            "A restore into this installation has not finished. Wait for it, or run it again.",
        )
