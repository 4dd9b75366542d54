"""An update may learn a gallery's items, and an erasure from the gallery must then find them."""

import sqlalchemy as sa
from alembic import op

revision = "0037"
down_revision = "0036"

WIDE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "learned_items",
        sa.Column(
            "upload_id", sa.String(), sa.ForeignKey("uploads.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("item_id", WIDE, primary_key=True, autoincrement=False, index=True),
        sa.Column("gallery_id", sa.String(), nullable=False),
        sa.Column("track", sa.String(), nullable=False),
        sa.Column("person_id", sa.String(), nullable=True, index=True),
    )
