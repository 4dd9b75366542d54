"""Items' ids get the one spelling that filters now look for, and retained uploads keep their reading."""

import re
import unicodedata

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

BEGUN, QUEUED = "begun-by-0.1", "queued-by-0.1"  # layouts of the engine's `first_reading`
JOBS = sa.table(
    "jobs", *map(sa.column, ("id", "kind", "state", "upload_id")), sa.column("request", sa.JSON())
)


def upgrade() -> None:
    _respell_items()
    _pin_updates()
    _pin_imports()


def _clean(text: str) -> str:
    """The engine's `clean_id`, as it was at this revision."""
    plain = re.sub("[\u00a0\u2000-\u200a\u202f\u205f\u3000]", " ", re.sub("[\u200b\u2060\ufeff]", "", text))
    return unicodedata.normalize("NFC", plain).strip()


def _respell_items() -> None:
    connection = op.get_bind()
    items = sa.table("gallery_items", *map(sa.column, ("gallery_id", "person_id", "camera")))
    changed = set()
    for column in (items.c.person_id, items.c.camera):
        stored = connection.execute(sa.select(items.c.gallery_id, column).distinct())
        for gallery_id, text in [row for row in stored if row[1] and _clean(row[1]) not in (row[1], "")]:
            own = items.update().where(items.c.gallery_id == gallery_id, column == text)
            op.execute(own.values({column.name: _clean(text)}))
            changed.add(gallery_id)
    # An index holds digests of the ids. A segment with no object is built again.
    segments = sa.table("index_segments", sa.column("gallery_id"), sa.column("key"))
    for gallery_id in changed:
        outdated = segments.c.gallery_id == gallery_id, segments.c.key.is_not(None)
        keys = sa.select(segments.c.key).where(*outdated)
        op.execute(sa.table("trash", sa.column("key")).insert().from_select(["key"], keys))
        op.execute(segments.update().where(*outdated).values(key=None))


def _pin_updates() -> None:
    """Detection may now read them otherwise, and an erasure must find the people who were learned."""
    uploads = sa.table("uploads", sa.column("id"), sa.column("archive_key"), sa.column("report", sa.JSON()))
    retained = sa.select(JOBS.c.id, JOBS.c.request, uploads.c.report).where(
        JOBS.c.upload_id == uploads.c.id, JOBS.c.kind == "update", uploads.c.archive_key.is_not(None)
    )
    for job_id, request, report in op.get_bind().execute(retained).all():
        if not (report and report["errors"]):  # nothing was learned from a refused one, which may now be read
            _pin(job_id, request, begun=bool(report))


def _pin_imports() -> None:
    """An import resumes after as many rows as it has enrolled, so the rows must stay the same."""
    stages = sa.table("stages", sa.column("job_id"), sa.column("name"), sa.column("output", sa.JSON()))
    unfinished = sa.select(JOBS.c.id, JOBS.c.request, stages.c.output).where(
        stages.c.job_id == JOBS.c.id, stages.c.name == "import", JOBS.c.state != "succeeded"
    )
    for job_id, request, output in op.get_bind().execute(unfinished).all():
        _pin(job_id, request, begun=bool(output and output.get("enrolled")))


def _pin(job_id: str, request: dict[str, object], *, begun: bool) -> None:
    if not request.get("layout"):
        pinned = request | {"layout": BEGUN if begun else QUEUED}
        op.execute(JOBS.update().where(JOBS.c.id == job_id).values(request=pinned))
