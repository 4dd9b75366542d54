"""The networks' ONNX graphs. Stored versions get theirs when they are first needed."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "graphs",
        sa.Column("network", sa.String(), nullable=False),
        sa.Column("format", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("network", "format", name="pk_graphs"),
    )
