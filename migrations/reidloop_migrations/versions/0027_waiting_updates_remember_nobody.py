"""An update that has yet to make its memory makes one of nobody, as its recipe now does."""

import sqlalchemy as sa
from alembic import op

revision = "0027"
down_revision = "0026"

# Without its upload, a job cannot be retried, and its recipe is only a record.
HAS_MEMORY_TO_MAKE = """
kind = 'update' AND upload_id IN (SELECT id FROM uploads WHERE purged_at IS NULL)
AND id IN (SELECT job_id FROM stages WHERE name = 'condense' AND state NOT IN ('succeeded', 'skipped'))"""


def upgrade() -> None:
    jobs = sa.table("jobs", sa.column("id"), sa.column("request", sa.JSON()))
    for job in op.get_bind().execute(sa.select(jobs).where(sa.text(HAS_MEMORY_TO_MAKE))).all():
        recipe = job.request["recipe"]
        memory = recipe["memory"]
        # A recipe file has its own name, but the paper's recipes never start from a mix.
        is_changed = recipe["name"] in ("default", "accurate", "quick") or memory.get("start") == "mixed"
        if is_changed and memory.get("people_per_group", 1) == 1:
            memory["people_per_group"] = 20
            op.execute(jobs.update().where(jobs.c.id == job.id).values(request=job.request))
