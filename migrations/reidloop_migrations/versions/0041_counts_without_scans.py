"""A gallery's makers, a camera's items, outdated sightings and rare actions are found without a scan."""

from collections import Counter, defaultdict

import sqlalchemy as sa
from alembic import op

revision = "0041"
down_revision = "0040"


def upgrade() -> None:
    op.create_index("ix_sightings_gallery_id_version", "sightings", ["gallery_id", "version"])
    op.create_index("ix_gallery_items_gallery_id_camera_id", "gallery_items", ["gallery_id", "camera", "id"])
    rare = sa.text("action != 'search'")
    op.create_index(
        "rare_actions", "audit_entries", ["action", "id"], sqlite_where=rare, postgresql_where=rare
    )
    op.add_column("galleries", sa.Column("tally", sa.JSON(), nullable=False, server_default="{}"))

    galleries = sa.table("galleries", sa.column("id"), sa.column("tally", sa.JSON))
    items = sa.table("gallery_items", sa.column("id"), sa.column("gallery_id"))
    vectors = sa.table("gallery_vectors", sa.column("item_id"), sa.column("version"))
    makers = (
        sa.select(items.c.gallery_id, sa.func.aggregate_strings(sa.cast(vectors.c.version, sa.String), " "))
        .join(vectors, vectors.c.item_id == items.c.id)
        .group_by(items.c.id, items.c.gallery_id)
        .subquery()
    )
    owner, listed = makers.c
    counts = op.get_bind().execute(sa.select(owner, listed, sa.func.count()).group_by(owner, listed))
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for gallery_id, versions, count in counts:
        tallies[gallery_id][" ".join(sorted(versions.split(), key=int))] += count
    for gallery_id, tally in tallies.items():
        op.execute(sa.update(galleries).where(galleries.c.id == gallery_id).values(tally=tally))
