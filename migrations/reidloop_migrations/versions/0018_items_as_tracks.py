"""An item may be a whole track, may carry the user's metadata, and may be relabelled."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("gallery_items", sa.Column("track_id", sa.String()))
    op.add_column("gallery_items", sa.Column("captured_until", sa.DateTime(timezone=True)))
    op.add_column("gallery_items", sa.Column("metadata", sa.JSON()))
    op.add_column("gallery_items", sa.Column("is_renamed", sa.Boolean()))
    op.add_column("gallery_removals", sa.Column("relabelled", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("index_segments", sa.Column("to_relabel", sa.JSON(), nullable=False, server_default="[]"))
