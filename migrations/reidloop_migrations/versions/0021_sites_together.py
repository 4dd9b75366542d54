"""One update may learn several sites, and make a memory for each."""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.create_table(
        "borrowed_uploads",
        sa.Column("job_id", sa.String(), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("upload_id", sa.String(), nullable=False, index=True),
    )
    with op.batch_alter_table("memories") as memories:
        memories.drop_constraint("uq_memories_job_id", type_="unique")
        memories.create_unique_constraint("uq_memories_job_id_domain_id", ["job_id", "domain_id"])
