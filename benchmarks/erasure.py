"""Erasing one item from a large SQLite file, against rewriting the file: `python -m benchmarks.erasure`."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil
import typer
from sqlalchemy import select, text

from reidloop_services.core.context import Context
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.settings import Settings
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import put_gallery
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Stage
from reidloop_services.privacy.erase_stage import run_erasure
from reidloop_services.privacy.erasure import erase
from reidloop_services.privacy.schemas import ErasureRequest

FILL = (
    "INSERT INTO jobs (id, number, turn, kind, state, request, created_at) "
    "VALUES ('j', 1, 1, 'update', 'succeeded', '{}', datetime())",
    "INSERT INTO versions (version, job_id, live, fresh, recipe, gate, created_at) "
    "VALUES (1, 'j', 1, 1, '{}', '{}', datetime())",
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :items) "
    "INSERT INTO gallery_items (gallery_id, person_id, created_at) "
    "SELECT id, 'person ' || (i / 10), datetime() FROM n, galleries",
    "INSERT INTO gallery_vectors SELECT id, 1, randomblob(384 * 4) FROM gallery_items",
    "UPDATE galleries SET version = 1, item_count = :items, last_item_id = :items",
)


def _erase(context: Context, item_id: int) -> None:
    job = erase(context, ErasureRequest(gallery="g", item_ids=[item_id]))
    with context.db.read() as session:
        stage_id = session.scalars(select(Stage.id).filter_by(job_id=job.id)).one()
    lease = scheduler.claim(context, stage_id)
    assert lease
    run_erasure(Attempt(context, lease))
    assert get_job(context, job.id).state == "succeeded"


def _rewrite(context: Context) -> None:
    with context.db.engine.connect() as connection:
        connection.connection.cursor().execute("VACUUM")
    context.db.forget_deleted_rows()


def _report(name: str, work: Callable[[], None]) -> None:
    before, began = psutil.Process().io_counters(), time.process_time()
    work()
    after, seconds = psutil.Process().io_counters(), time.process_time() - began
    read, written = (
        (after.read_chars - before.read_chars) / 1e6,
        (after.write_chars - before.write_chars) / 1e6,
    )
    print(f"| {name} | {written:,.1f} | {read:,.0f} | {seconds:.2f} |")


def main(items: int = 270_000) -> None:
    with tempfile.TemporaryDirectory() as home:
        context = Context.open(Settings(home=Path(home)), lambda queue, stage_id: None)
        migrate(context.db)
        context.store.prepare()
        put_gallery(context, "g", GalleryOptions())
        with context.db.write() as session:
            for statement in FILL:
                session.execute(text(statement), {"items": items})
        context.db.forget_deleted_rows()
        print(f"The file has {Path(home, 'reidloop.db').stat().st_size / 1e6:,.0f} MB.\n")
        print("| | MB written | MB read | CPU seconds |\n|---|---|---|---|")
        _report("The file's first erasure", partial(_erase, context, items // 3))
        _report("A later erasure", partial(_erase, context, items // 2))
        _report("Rewriting the file with `VACUUM`", partial(_rewrite, context))


if __name__ == "__main__":
    typer.run(main)
