"""A version's maps from its parent and back, what they cost, and its thresholds."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("versions", sa.Column("maps_key", sa.String(), nullable=True))
    for name in ("mapping", "calibration"):
        op.add_column("versions", sa.Column(name, sa.JSON(none_as_null=True), nullable=True))
