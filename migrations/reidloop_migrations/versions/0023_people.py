"""A gallery may group its items into people."""

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"

WIDE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _refers(table: str, column: str, target: str, ondelete: str = "CASCADE") -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [target], name=op.f(f"fk_{table}_{column}"), ondelete=ondelete)


def upgrade() -> None:
    op.add_column(
        "galleries", sa.Column("group_people", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("galleries", sa.Column("regroupings", WIDE, nullable=False, server_default="0"))
    op.create_table(
        "people",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("gallery_id", sa.String(), nullable=False),
        sa.Column("last_item_id", WIDE, nullable=True),
        sa.Column("edited", sa.Boolean(), nullable=False),
        _refers("people", "gallery_id", "galleries.id"),
        _refers("people", "last_item_id", "gallery_items.id", "SET NULL"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_people")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "sightings",
        sa.Column("item_id", WIDE, nullable=False),
        sa.Column("gallery_id", sa.String(), nullable=False),
        sa.Column("person", WIDE, nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("seen_until", sa.DateTime(timezone=True), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        _refers("sightings", "item_id", "gallery_items.id"),
        _refers("sightings", "person", "people.id"),
        sa.PrimaryKeyConstraint("item_id", name=op.f("pk_sightings")),
    )
    op.create_table(
        "former_ids",
        sa.Column("id", WIDE, nullable=False, autoincrement=False),
        sa.Column("person", WIDE, nullable=False),
        _refers("former_ids", "person", "people.id"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_former_ids")),
    )
    op.create_table(
        "separations",
        sa.Column("person", WIDE, nullable=False),
        sa.Column("other", WIDE, nullable=False),
        _refers("separations", "person", "people.id"),
        _refers("separations", "other", "people.id"),
        sa.PrimaryKeyConstraint("person", "other", name=op.f("pk_separations")),
    )
    for table, *columns in (
        ("people", "gallery_id", "id"),
        ("people", "last_item_id"),
        ("sightings", "gallery_id", "item_id"),
        ("sightings", "gallery_id", "seen_until", "seen_at", "person"),
        ("sightings", "person", "seen_at", "item_id"),
        ("former_ids", "person"),
        ("separations", "other"),
    ):
        op.create_index("_".join(["ix", table, *columns]), table, columns)
