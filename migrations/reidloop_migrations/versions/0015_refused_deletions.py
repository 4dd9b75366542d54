"""Why the store refused to delete an object."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("trash", sa.Column("refusal", sa.String(), nullable=True))
    op.add_column("trash", sa.Column("refused_at", sa.DateTime(timezone=True), nullable=True))
