"""A diagnosis can keep the vectors on which the next update's maps are measured."""

import sqlalchemy as sa
from alembic import op

revision = "0040"
down_revision = "0039"


def upgrade() -> None:
    op.add_column("diagnoses", sa.Column("vectors", sa.LargeBinary(), nullable=True))
