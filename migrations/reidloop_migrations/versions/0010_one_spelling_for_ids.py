"""Items' ids get the one spelling that filters now look for, and retained uploads keep their reading."""

import re
import unicodedata

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    _respell_items()
    _pin_folders()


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


def _pin_folders() -> None:
    """Detection may now read them otherwise, and an erasure must find the people who were learned."""
    uploads = sa.table("uploads", sa.column("id"), sa.column("archive_key"), sa.column("report", sa.JSON()))
    jobs = sa.table("jobs", *map(sa.column, ("id", "kind", "upload_id")), sa.column("request", sa.JSON()))
    retained = sa.select(jobs.c.id, jobs.c.request, uploads.c.report).where(
        jobs.c.upload_id == uploads.c.id, jobs.c.kind == "update", uploads.c.archive_key.is_not(None)
    )
    for job_id, request, report in op.get_bind().execute(retained).all():
        if report and report["layout"] == "folders" and not report["errors"] and not request.get("layout"):
            op.execute(
                jobs.update().where(jobs.c.id == job_id).values(request=request | {"layout": "folders"})
            )
