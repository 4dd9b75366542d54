"""A score has an interval and a diagnosis, and each part of the training loss has a curve."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.add_column("scores", sa.Column("map_interval", sa.JSON(), nullable=True))
    op.add_column("loss_curves", sa.Column("terms", sa.JSON(), nullable=True))
    op.create_table(
        "diagnoses",
        sa.Column("evaluation_set_id", sa.String(), nullable=False),
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("people", sa.JSON(), nullable=False),
        sa.Column("cameras", sa.JSON(), nullable=False),
        sa.Column("worst", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["evaluation_set_id"],
            ["evaluation_sets.id"],
            name=op.f("fk_diagnoses_evaluation_set_id"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name=op.f("fk_diagnoses_job_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("evaluation_set_id", "job_id", name=op.f("pk_diagnoses")),
    )
