"""A version with no evaluation set borrows its parent's thresholds, and items with no time are indexed."""

import sqlalchemy as sa
from alembic import op

revision = "0029"
down_revision = "0028"

LACKING = "SELECT version, parent FROM versions WHERE threshold IS NULL AND NOT fresh ORDER BY version"
BORROW = """
    UPDATE versions SET
        threshold = (SELECT threshold FROM versions WHERE version = :parent),
        calibration = (SELECT calibration FROM versions WHERE version = :parent),
        threshold_pairs = 0
    WHERE version = :version
"""


def upgrade() -> None:
    connection = op.get_bind()
    for version, parent in connection.execute(sa.text(LACKING)).all():  # in order, so a chain borrows on
        if parent is not None:
            connection.execute(sa.text(BORROW), {"version": version, "parent": parent})
    no_time = sa.text("captured_at IS NULL")
    op.create_index(
        "items_without_time", "gallery_items", ["gallery_id"], sqlite_where=no_time, postgresql_where=no_time
    )
