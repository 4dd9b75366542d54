"""An installation that has no version says why the starter is not there yet."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    op.add_column("installation", sa.Column("starter_note", sa.String(), nullable=True))
