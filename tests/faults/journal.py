"""Triggers that note every ending of a job or a stage, since a second one overwrites the first."""

from sqlalchemy import text

TABLE = "CREATE TABLE endings (job_id TEXT, stage TEXT, attempt INTEGER)"
CHANGED = "OLD.state <> NEW.state OR OLD.finished_at <> NEW.finished_at"
ENDINGS = {
    "jobs": ("'succeeded', 'failed', 'cancelled'", "NEW.id, NULL, NULL"),
    "stages": ("'succeeded'", "NEW.job_id, NEW.name || ' ' || NEW.part, NEW.attempt"),
}


def install(db):
    with db.write() as session:
        session.execute(text(TABLE))
        for table, (states, values) in ENDINGS.items():
            when = f"NEW.state IN ({states}) AND ({CHANGED})"
            trigger = f"CREATE TRIGGER {table}_end AFTER UPDATE ON {table} FOR EACH ROW WHEN ({when})"
            body = f"INSERT INTO endings VALUES ({values});"
            if db.is_sqlite:
                session.execute(text(f"{trigger} BEGIN {body} END"))
            else:
                function = f"CREATE FUNCTION {table}_end() RETURNS trigger LANGUAGE plpgsql"
                session.execute(text(f"{function} AS $$ BEGIN {body} RETURN NULL; END $$"))
                session.execute(text(f"{trigger} EXECUTE FUNCTION {table}_end()"))


def endings(session):
    """How often, by job, stage and attempt. A job's own have None for the last two."""
    counted = text("SELECT job_id, stage, attempt, count(*) FROM endings GROUP BY job_id, stage, attempt")
    return {(job_id, stage, attempt): count for job_id, stage, attempt, count in session.execute(counted)}


def clear(db):
    with db.write() as session:
        session.execute(text("DELETE FROM endings"))
