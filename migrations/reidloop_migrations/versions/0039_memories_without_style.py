"""A recipe that restyles nothing leaves no style model with its memory."""

import sqlalchemy as sa
from alembic import op

revision = "0039"
down_revision = "0038"


def upgrade() -> None:
    with op.batch_alter_table("memories") as memories:
        memories.alter_column("style_key", existing_type=sa.String(), nullable=True)
