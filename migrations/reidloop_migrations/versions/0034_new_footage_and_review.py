"""Evaluation sets can judge new footage and take it in, and each link says why it is asked about.

Every stored link was drawn at random, and every stored set came from one upload.
"""

import sqlalchemy as sa
from alembic import op

revision = "0034"
down_revision = "0033"


def upgrade() -> None:
    for column in (
        sa.Column("is_new_footage", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("origins", sa.JSON(none_as_null=True), server_default="{}", nullable=False),
        sa.Column("confirmed", sa.JSON(), server_default="[]", nullable=False),
    ):
        op.add_column("evaluation_sets", column)
    op.add_column("scores", sa.Column("confirmed_pairs", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("links", sa.Column("reason", sa.String(), server_default="sample", nullable=False))
