"""A gallery's items are grouped in the order of time, and a row says how far that has come."""

import sqlalchemy as sa
from alembic import op

revision = "0030"
down_revision = "0029"

WIDE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "grouping_passes",
        sa.Column("gallery_id", sa.String(), nullable=False),
        sa.Column("after_item_id", WIDE, nullable=False),
        sa.Column("last_item_id", WIDE, nullable=False),
        sa.ForeignKeyConstraint(
            ["gallery_id"], ["galleries.id"], name=op.f("fk_grouping_passes_gallery_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("gallery_id", name=op.f("pk_grouping_passes")),
    )
