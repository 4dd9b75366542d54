"""Versions whose weights were pruned, and the histogram of stages' times."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    with op.batch_alter_table("versions") as versions:
        versions.add_column(sa.Column("pruned_at", sa.DateTime(timezone=True), nullable=True))
        versions.alter_column("weights_key", existing_type=sa.String(), nullable=True)
    op.create_table(
        "stage_times",
        sa.Column("stage", sa.String(), nullable=False),
        sa.Column("finished", sa.Boolean(), nullable=False),
        sa.Column("bound", sa.Integer(), nullable=False),
        sa.Column("runs", sa.Integer(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("stage", "finished", "bound", name=op.f("pk_stage_times")),
    )
