"""One job may erase many people, and an evaluation set lists its tracks."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    with op.batch_alter_table("erasures", table_kwargs={"sqlite_autoincrement": True}) as table:
        table.drop_constraint("uq_erasures_job_id", type_="unique")
        table.add_column(sa.Column("is_found", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_index("ix_erasures_job_id", "erasures", ["job_id"])
    op.add_column("evaluation_sets", sa.Column("tracks", sa.JSON(), nullable=False, server_default="[]"))
