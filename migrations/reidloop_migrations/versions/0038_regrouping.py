"""A gallery's items can be grouped again by a later version."""

import sqlalchemy as sa
from alembic import op

revision = "0038"
down_revision = "0037"


def upgrade() -> None:
    column = sa.Column(
        "regroup_until_id",
        sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
        nullable=False,
        server_default="0",
    )
    op.add_column("grouping_passes", column)
