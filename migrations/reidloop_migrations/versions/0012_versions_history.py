"""A version knows whether it has been live, and which of its sites have been deleted."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

# A memory is gone only with its site, or else with the pruning of every version that replays it.
MARK_DELETED = """
UPDATE version_domains SET deleted = true WHERE memory_id IS NULL AND NOT EXISTS (
    SELECT 1 FROM versions JOIN domains ON domains.created_at <= versions.created_at
    WHERE versions.version = version_domains.version AND domains.name = version_domains.name
    AND versions.pruned_at IS NOT NULL
)"""


def upgrade() -> None:
    op.add_column("versions", sa.Column("went_live_at", sa.DateTime(timezone=True), nullable=True))
    op.add_column(
        "version_domains", sa.Column("deleted", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.execute(MARK_DELETED)
    connection = op.get_bind()
    versions = sa.table(
        "versions", *map(sa.column, ("version", "went_live_at")), sa.column("gate", sa.JSON())
    )
    jobs = sa.table(
        "jobs", *map(sa.column, ("id", "number", "created_at", "finished_at")), sa.column("result", sa.JSON())
    )
    for job in connection.execute(sa.select(jobs).order_by(jobs.c.number)).all():
        if job.result and job.result.get("promoted"):
            went_live = versions.update().where(versions.c.version == job.result["model_version"])
            op.execute(went_live.values(went_live_at=job.finished_at or job.created_at))
        if job.result and (gate := job.result.get("gate")) and _put_in_the_past(gate):
            op.execute(jobs.update().where(jobs.c.id == job.id).values(result=job.result))
    for version in connection.execute(sa.select(versions)).all():
        if _put_in_the_past(version.gate):
            op.execute(
                versions.update().where(versions.c.version == version.version).values(gate=version.gate)
            )


def _put_in_the_past(gate: dict[str, list[dict[str, str]]]) -> bool:
    stale = [check for check in gate["checks"] if check["reason"].endswith(" is live now.")]
    for check in stale:
        check["reason"] = check["reason"].removesuffix(" is live now.") + " went live meanwhile."
    return bool(stale)
