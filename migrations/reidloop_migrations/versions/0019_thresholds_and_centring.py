"""A gallery may centre its cameras, and a stored version knows how many pairs its threshold rests on."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"

DEFAULT_RATE = 6  # its place among a calibration's thresholds

# A version that was brought has no sites of its own, and was calibrated on all.
SETS = """
SELECT scores.threshold, evaluation_sets.images, evaluation_sets.kind
FROM scores
JOIN evaluation_sets ON evaluation_sets.id = scores.evaluation_set_id
JOIN domains ON domains.id = evaluation_sets.domain_id
WHERE scores.version = :version AND (
    domains.name IN (SELECT name FROM version_domains WHERE version = :version)
    OR NOT EXISTS (SELECT 1 FROM version_domains WHERE version = :version)
)"""


def upgrade() -> None:
    op.add_column(
        "galleries", sa.Column("centre_cameras", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column(
        "versions", sa.Column("threshold_pairs", sa.BigInteger().with_variant(sa.Integer(), "sqlite"))
    )
    connection = op.get_bind()
    names = ("version", "job_id", "threshold", "threshold_pairs")
    versions = sa.table("versions", *map(sa.column, names), sa.column("calibration", sa.JSON()))
    for version in connection.execute(sa.select(versions).where(versions.c.threshold.is_not(None))).all():
        pairs = _counted(connection, version.job_id, version.threshold)
        pairs = pairs or _at_most(connection, version.version, version.threshold)
        if pairs and version.calibration:
            pairs = min(pairs, version.calibration["pairs"])
        op.execute(
            versions.update().where(versions.c.version == version.version).values(threshold_pairs=pairs)
        )


def _counted(connection: sa.Connection, job_id: str, threshold: float) -> int | None:
    """The strictest site set the threshold, however small it was. Its update kept each site's count."""
    stages = sa.table("stages", sa.column("job_id"), sa.column("name"), sa.column("output", sa.JSON()))
    own = sa.select(stages.c.output).where(stages.c.job_id == job_id, stages.c.name == "evaluate")
    sites = filter(None, (connection.scalar(own) or {}).get("calibration", {}).values())
    return max((one["pairs"] for one in sites if one["thresholds"][DEFAULT_RATE] == threshold), default=None)


def _at_most(connection: sa.Connection, version: int, threshold: float) -> int | None:
    """From the size of the set whose own threshold is nearest. A labelled one pairs two parts of itself."""
    sets = connection.execute(sa.text(SETS), {"version": version}).all()
    found = min(sets, key=lambda one: (abs(one.threshold - threshold), -one.images), default=None)
    return max(1, found.images**2 // (4 if found.kind == "labelled" else 2)) if found else None
