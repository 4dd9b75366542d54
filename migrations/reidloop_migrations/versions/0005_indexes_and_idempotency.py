"""Stored indexes with what keeps their copies current, and idempotency keys."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("galleries", sa.Column("item_count", sa.Integer(), nullable=False, server_default="0"))
    op.execute(
        "UPDATE galleries SET item_count = "
        "(SELECT count(*) FROM gallery_items WHERE gallery_items.gallery_id = galleries.id)"
    )
    op.add_column("gallery_items", sa.Column("request_id", sa.Integer(), nullable=True))
    op.create_index(
        "ix_gallery_items_gallery_id_person_id_id", "gallery_items", ["gallery_id", "person_id", "id"]
    )
    op.create_table(
        "gallery_removals",
        sa.Column("gallery_id", sa.String(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("item_ids", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["gallery_id"], ["galleries.id"], name=op.f("fk_gallery_removals_gallery_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("gallery_id", "number", name=op.f("pk_gallery_removals")),
    )
    op.create_table(
        "index_segments",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("gallery_id", sa.String(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("last_item_id", sa.Integer(), nullable=False),
        sa.Column("built_from", sa.Integer(), nullable=False),
        sa.Column("item_count", sa.Integer(), nullable=False),
        sa.Column("to_wipe", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("key", sa.String(), nullable=True),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("checksum", sa.BigInteger(), nullable=False),
        sa.Column("written_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["gallery_id"], ["galleries.id"], name=op.f("fk_index_segments_gallery_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["version"], ["versions.version"], name=op.f("fk_index_segments_version")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_index_segments")),
        sa.UniqueConstraint(
            "gallery_id",
            "version",
            "last_item_id",
            name=op.f("uq_index_segments_gallery_id_version_last_item_id"),
        ),
    )
    op.create_table(
        "api_processes",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("asked", sa.Integer(), nullable=False),
        sa.Column("answered", sa.Integer(), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_api_processes")),
    )
    op.create_table(
        "keyed_requests",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key_digest", sa.String(), nullable=False),
        sa.Column("gallery_id", sa.String(), nullable=False),
        sa.Column("body_digest", sa.String(), nullable=True),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("item_ids", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("job_id", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_keyed_requests")),
        sa.UniqueConstraint("key_digest", name=op.f("uq_keyed_requests_key_digest")),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_keyed_requests_job_id", "keyed_requests", ["job_id"])
    op.create_index("ix_keyed_requests_created_at", "keyed_requests", ["created_at"])
