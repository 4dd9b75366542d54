"""An imported item has digests, by which a later import knows it."""

import sqlalchemy as sa
from alembic import op

revision = "0028"
down_revision = "0027"

WIDE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "imported_items",
        sa.Column("item_id", WIDE, nullable=False, autoincrement=False),
        sa.Column("job_number", WIDE, nullable=False),
        sa.Column("image_digest", sa.LargeBinary(), nullable=False),
        sa.Column("item_digest", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["item_id"], ["gallery_items.id"], name=op.f("fk_imported_items_item_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("item_id", name=op.f("pk_imported_items")),
    )
    op.create_index(op.f("ix_imported_items_image_digest"), "imported_items", ["image_digest"])
