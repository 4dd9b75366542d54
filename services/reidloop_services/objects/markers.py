"""The objects that say whose a store is, and whether a restore into it is unfinished."""

from contextlib import suppress

from sqlalchemy import Connection, delete, insert, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.errors import UnavailableError
from reidloop_services.objects.tables import Installation
from reidloop_services.storage.store import MissingObjectError, Store

MARKER, RESTORING = "installation", "restoring"


def installation_id(session: Session) -> str:
    return session.scalars(select(Installation.id)).one()


def rename_installation(connection: Connection, installation: str) -> None:
    connection.execute(delete(Installation))
    connection.execute(insert(Installation).values(id=installation))


def store_is_ours(context: Context) -> bool:
    """Against another database's store, every object would look like an orphan."""
    with context.db.read() as session:
        installation = installation_id(session).encode()
    try:
        return context.store.get(MARKER) == installation
    except MissingObjectError:
        context.store.put_bytes(MARKER, installation)
        return True


def unfinished_restore(store: Store) -> str | None:
    """The id of the installation that it was making. Its rows may still hold people who were erased."""
    with suppress(MissingObjectError):
        return store.get(RESTORING).decode()
    return None


def require_finished_restore(store: Store) -> None:
    if unfinished_restore(store):
        raise UnavailableError(
            "restore_unfinished",
            "A restore into this installation has not finished. Wait for it, or run it again.",
        )
