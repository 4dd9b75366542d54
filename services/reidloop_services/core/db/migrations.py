"""Bringing the schema up to date, and refusing to start on another."""

from typing import NamedTuple

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from reidloop_services.core.db.database import Database
from reidloop_services.core.errors import UnavailableError


class Schema(NamedTuple):
    found: str | None
    wanted: str

    @property
    def is_current(self) -> bool:
        return self.found == self.wanted


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "reidloop_migrations:.")
    return config


def known_revisions() -> list[str]:
    """This release's own comes first."""
    return [script.revision for script in ScriptDirectory.from_config(alembic_config()).walk_revisions()]


def revision_of(connection: Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


def upgrade(connection: Connection, revision: str = "head") -> None:
    """Within `Database.restructure`."""
    config = alembic_config()
    config.attributes["connection"] = connection
    command.upgrade(config, revision)


def migrate(db: Database) -> None:
    """All revisions or none. Of several at once, one does the work and the others find it done."""
    if not stored_schema(db).is_current:
        with db.restructure() as connection:
            upgrade(connection)


def stored_schema(db: Database) -> Schema:
    """A schema that this release does not know is an error."""
    known = known_revisions()
    with db.read() as session:
        found = revision_of(session.connection())
    if found and found not in known:
        raise UnavailableError(
            "schema_mismatch",
            f"The database has schema {found}, from a newer release; this one needs {known[0]}. "
            "Run that release, or restore a backup from before the upgrade.",
        )
    return Schema(found, known[0])


def require_current_schema(db: Database) -> None:
    if not (schema := stored_schema(db)).is_current:
        raise UnavailableError(
            "schema_mismatch",
            f"The database has schema {schema.found or 'none'}, and this release needs {schema.wanted}. "
            "Run `reidloop migrate`.",
        )
