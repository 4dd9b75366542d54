"""Evaluation sets get a default deadline, and the audit log says who saw images.

Stored sets get no default, so none is deleted.
"""

import sqlalchemy as sa
from alembic import op

revision = "0026"
down_revision = "0025"


def upgrade() -> None:
    for table, flag in (("domains", "evaluation_deadline_removed"), ("audit_entries", "saw_images")):
        op.add_column(table, sa.Column(flag, sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("evaluation_sets", sa.Column("default_retention_days", sa.Double(), nullable=True))
    op.add_column("evaluation_sets", sa.Column("expired_at", sa.DateTime(timezone=True), nullable=True))
    # Earlier entries do not say whether pictures were asked for, so each that could have had some counts.
    op.execute(
        """
        UPDATE audit_entries SET saw_images = TRUE
        WHERE outcome = 'ok' AND (
            action IN ('view_image', 'read_queries')
            OR (action = 'find_candidates' AND domain IS NOT NULL)
            OR target LIKE 'images %'
        )
        """
    )
