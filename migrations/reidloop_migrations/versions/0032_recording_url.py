"""A gallery can link its items to the user's own recorder."""

import sqlalchemy as sa
from alembic import op

revision = "0032"
down_revision = "0031"


def upgrade() -> None:
    op.add_column("galleries", sa.Column("recording_url", sa.String(), nullable=True))
