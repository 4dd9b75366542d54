"""64 bits for whatever counts items, requests or jobs. SQLite's integers always had them."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

COLUMNS = {
    "api_processes": ("asked", "answered"),
    "erasures": ("id",),
    "galleries": ("number", "last_item_id", "item_count", "removals"),
    "gallery_items": ("id", "request_id"),
    "gallery_removals": ("number",),
    "gallery_vectors": ("item_id",),
    "index_segments": ("last_item_id", "size"),
    "jobs": ("number", "turn"),
    "keyed_requests": ("id",),
    "stage_times": ("runs",),
    "stages": ("id",),
    "transfers": ("number",),
    "trash": ("id",),
}


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":
        return
    for table, columns in COLUMNS.items():  # one statement for each, since it rewrites the table
        op.execute(f"ALTER TABLE {table} " + ", ".join(f"ALTER {column} TYPE bigint" for column in columns))
        if "id" in columns:
            sequence = connection.scalar(sa.select(sa.func.pg_get_serial_sequence(table, "id")))
            op.execute(f"ALTER SEQUENCE {sequence} AS bigint")
