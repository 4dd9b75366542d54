"""A memory's privacy audit, and its site's difficulty."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for name in ("audit", "difficulty"):
        op.add_column("memories", sa.Column(name, sa.JSON(none_as_null=True), nullable=True))
