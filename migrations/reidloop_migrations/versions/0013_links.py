"""Proposed links and their answers, the tracks in each memory image, and the kind of each evaluation set."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column(
        "evaluation_sets", sa.Column("kind", sa.String(), nullable=False, server_default="labelled")
    )
    op.add_column("memory_items", sa.Column("tracks", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column(
        "memory_items", sa.Column("model_labelled", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_table(
        "links",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("upload_id", sa.String(), nullable=False),
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("artifact", sa.String(), nullable=False),
        sa.Column("first_track", sa.String(), nullable=False),
        sa.Column("second_track", sa.String(), nullable=False),
        sa.Column("similarity", sa.Double(), nullable=False),
        sa.Column("cameras", sa.JSON(), nullable=False),
        sa.Column("crops", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["job_id", "artifact"],
            ["artifacts.job_id", "artifacts.name"],
            name=op.f("fk_links_job_id"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["upload_id"], ["uploads.id"], name=op.f("fk_links_upload_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_links")),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_links_upload_id", "links", ["upload_id"])
    op.create_index("ix_links_job_id", "links", ["job_id"])
    op.create_table(
        "link_answers",
        sa.Column("upload_id", sa.String(), nullable=False),
        sa.Column("first_track", sa.String(), nullable=False),
        sa.Column("second_track", sa.String(), nullable=False),
        sa.Column("answer", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(
            ["upload_id"], ["uploads.id"], name=op.f("fk_link_answers_upload_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("upload_id", "first_track", "second_track", name=op.f("pk_link_answers")),
    )
