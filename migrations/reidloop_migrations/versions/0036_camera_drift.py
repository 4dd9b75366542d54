"""Each gallery's cameras are watched for drift, and an update notes the cameras that it learned."""

import sqlalchemy as sa
from alembic import op

revision = "0036"
down_revision = "0035"

WIDE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "camera_watches",
        sa.Column("gallery_id", sa.String(), nullable=False),
        sa.Column("camera", sa.String(), nullable=False),
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("first_seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("baseline_item_id", WIDE),
        sa.Column("checked_item_id", WIDE, nullable=False),
        sa.Column("drift", sa.Double()),
        sa.Column("reason", sa.String()),
        sa.Column("since", sa.DateTime(timezone=True)),
        sa.Column("hours", sa.JSON()),
        sa.ForeignKeyConstraint(
            ["gallery_id"], ["galleries.id"], name=op.f("fk_camera_watches_gallery_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("gallery_id", "camera", "job_id", name=op.f("pk_camera_watches")),
    )
    op.create_table(
        "learned_cameras",
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("cameras", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name=op.f("fk_learned_cameras_job_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("job_id", name=op.f("pk_learned_cameras")),
    )
