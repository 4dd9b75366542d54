"""Stages get an output and may have parts, and uploads' idempotency keys join the galleries'."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

# What each stage kept in its details, and later work depends on.
OUTPUTS = {
    "ingest": ("training_images",),
    "train": ("replayed_people",),
    "evaluate": ("candidate", "untrained", "calibration", "maps"),
    "publish": ("incoming", "indexed"),
    "import": ("enrolled",),
}


def upgrade() -> None:
    with op.batch_alter_table("stages") as batch:
        batch.add_column(sa.Column("part", sa.Integer(), nullable=False, server_default="0"))
        batch.add_column(sa.Column("output", sa.JSON(none_as_null=True), nullable=True))
        batch.drop_constraint("uq_stages_job_id_position", type_="unique")
        batch.create_unique_constraint("uq_stages_job_id_position_part", ["job_id", "position", "part"])
    _move_outputs()
    _merge_keys()


def _move_outputs() -> None:
    columns = sa.column("details", sa.JSON()), sa.column("output", sa.JSON())
    stages = sa.table("stages", sa.column("id"), sa.column("name"), *columns)
    for row in op.get_bind().execute(sa.select(stages).where(stages.c.name.in_(OUTPUTS))).all():
        details = dict(row.details)
        if output := {field: details.pop(field) for field in OUTPUTS[row.name] if field in details}:
            op.execute(stages.update().where(stages.c.id == row.id).values(details=details, output=output))


def _merge_keys() -> None:
    # Items name the request that brought them, even an expired one, so its id must never come again.
    connection = op.get_bind()
    counter = "SELECT seq FROM sqlite_sequence WHERE name = 'keyed_requests'"
    last_id = connection.scalar(sa.text(counter)) if connection.dialect.name == "sqlite" else None
    with op.batch_alter_table("keyed_requests", table_kwargs={"sqlite_autoincrement": True}) as batch:
        batch.alter_column("gallery_id", existing_type=sa.String(), nullable=True)
        batch.add_column(sa.Column("domain_id", sa.String(), nullable=True))
        batch.add_column(sa.Column("options_digest", sa.String(), nullable=True))
        batch.create_foreign_key(
            "fk_keyed_requests_domain_id", "domains", ["domain_id"], ["id"], ondelete="CASCADE"
        )
        batch.create_index("ix_keyed_requests_domain_id", ["domain_id"])
    if last_id:
        op.execute("DELETE FROM sqlite_sequence WHERE name = 'keyed_requests'")
        op.execute(
            sa.text("INSERT INTO sqlite_sequence VALUES ('keyed_requests', :id)").bindparams(id=last_id)
        )
    op.execute(
        "INSERT INTO keyed_requests (key_digest, domain_id, options_digest, body_digest, job_id, created_at) "
        "SELECT key_digest, upload_requests.domain_id, options_digest, content_digest, job_id, created_at "
        "FROM upload_requests JOIN jobs ON jobs.id = job_id"
    )
    op.drop_table("upload_requests")
