"""Bringing the schema up to date, and refusing to start on another."""

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from reidloop_services.db.database import Database
from reidloop_services.errors import UnavailableError


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "reidloop_migrations:.")
    return config


def migrate(db: Database) -> None:
    config = alembic_config()
    with db.write() as session:
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "head")


def require_current_schema(db: Database) -> None:
    wanted = ScriptDirectory.from_config(alembic_config()).get_current_head()
    with db.read() as session:
        found = MigrationContext.configure(session.connection()).get_current_revision()
    if found != wanted:
        raise UnavailableError(
            "schema_mismatch",
            f"The database has schema {found or 'none'}, and this release needs {wanted}. "
            "Run `reidloop migrate` with the newer release.",
        )
