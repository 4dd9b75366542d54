from importlib import import_module

from alembic.migration import MigrationContext
from alembic.operations import Operations


def migrate_again(context):
    """The revision that respells ids and pins unfinished jobs' readings. It changes no table's shape."""
    revision = import_module("reidloop_migrations.versions.0010_one_spelling_for_ids")
    with context.db.write() as session, Operations.context(MigrationContext.configure(session.connection())):
        revision.upgrade()
