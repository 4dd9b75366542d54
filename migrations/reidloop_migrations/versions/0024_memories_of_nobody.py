"""A memory image may come from a group of people, and a site's evaluation sets may have a deadline."""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.add_column("domains", sa.Column("evaluation_retention_days", sa.Double(), nullable=True))
    op.create_table(
        "memory_sources",
        sa.Column("memory_id", sa.String(), nullable=False),
        sa.Column("group_number", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("person_id", sa.String(), nullable=False),
        sa.Column("model_labelled", sa.Boolean(), nullable=False),
        sa.Column("tracks", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["memory_id"], ["memories.id"], name=op.f("fk_memory_sources_memory_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("memory_id", "group_number", "person_id", name=op.f("pk_memory_sources")),
    )
    op.add_column("memory_items", sa.Column("group_number", sa.Integer(), nullable=True))
