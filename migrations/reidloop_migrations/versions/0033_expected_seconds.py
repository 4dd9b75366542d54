"""Each stage keeps the time that it is expected to take."""

import sqlalchemy as sa
from alembic import op

revision = "0033"
down_revision = "0032"


def upgrade() -> None:
    op.add_column("stages", sa.Column("expected_seconds", sa.Double(), nullable=True))
