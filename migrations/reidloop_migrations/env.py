"""Runs inside the transaction that `reidloop migrate` opens, so concurrent migrations take turns."""

from alembic import context

from reidloop_services.ops.schema import metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True
)
context.run_migrations()
