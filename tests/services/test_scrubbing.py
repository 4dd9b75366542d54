"""Erasing from SQLite: the bytes go, at a cost that follows what is erased."""

import re
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from random import Random

import psutil
import pytest
from sqlalchemy import insert, select, text

from reidloop_services.core.db import database
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.errors import UnavailableError
from reidloop_services.galleries.tables import Gallery, GalleryItem, GalleryVector
from reidloop_services.jobs.service import get_job
from reidloop_services.ops.job_control import retry_job
from reidloop_services.privacy import erase_stage
from reidloop_services.privacy.erasure import delete_gallery, erase
from reidloop_services.privacy.schemas import ErasureRequest
from tests.support.deployment import configured, open_context, stored_keys
from tests.support.jobs import accept, run, work
from tests.support.lineage import add_items, add_learned_version
from tests.support.traces import stored_bytes, traces


@pytest.fixture
def context(tmp_path):
    context = open_context({"REIDLOOP_HOME": tmp_path})
    migrate(context.db)
    add_learned_version(context, "a")
    add_items(context, "g", "Ann-Example")
    return context


def request(context, **whom):
    return erase(context, ErasureRequest(gallery="g", **whom))


def crowd(context, count):
    """By id, a person id and a vector that repeat it, of sizes that make SQLite move rows between pages."""
    random = Random(0)
    items = {
        id: (f"<person {id}>" * random.randrange(2, 14), b"<vector %d>" % id * random.randrange(2, 150))
        for id in random.sample(range(2, count + 2), count)
    }
    with context.db.write() as session:
        gallery = session.scalar(select(Gallery))
        gallery.item_count += count
        session.execute(
            insert(GalleryItem),
            [{"id": id, "gallery_id": gallery.id, "person_id": items[id][0]} for id in items],
        )
        session.execute(
            insert(GalleryVector), [{"item_id": id, "version": 1, "vector": items[id][1]} for id in items]
        )
    return items


def delete_most(context, items):
    deleted = Random(1).sample(sorted(items), 3 * len(items) // 4)
    with context.db.write() as session:
        session.execute(text("DELETE FROM gallery_items WHERE id = :id"), [{"id": id} for id in deleted])
    context.db.forget_deleted_rows()
    return {id: items[id] for id in items.keys() - set(deleted)}


def copies(context, kept):
    """The kinds of which the files hold one that is not kept."""
    found = (one for content in stored_bytes(context) for one in re.findall(rb"<(\w+) (\d+)>", content))
    return {kind.decode() for kind, id in found if int(id) not in kept}


@pytest.mark.parametrize("auto_vacuum", [False, True])
def test_no_copy_stays_of_a_deleted_row_that_sqlite_had_moved(context, tmp_path, monkeypatch, auto_vacuum):
    monkeypatch.setattr(database, "PAGES_PER_TURN", 200)
    if auto_vacuum:
        with closing(sqlite3.connect(tmp_path / "reidloop.db")) as connection:
            connection.executescript("PRAGMA auto_vacuum=FULL; VACUUM")
    items = delete_most(context, crowd(context, 4000))
    assert copies(context, items) == {"person", "vector"}, "secure_delete alone leaves some"

    assert context.db.scrub()
    assert not copies(context, items)
    with context.db.write() as session:
        assert session.scalar(text("PRAGMA integrity_check")) == "ok"
        stored = select(GalleryItem.id, GalleryItem.person_id, GalleryVector.vector).join(GalleryVector)
        assert {id: (one, vector) for id, one, vector in session.execute(stored) if id > 1} == items


def test_a_connection_that_read_the_old_pages_does_not_write_them_back(context, tmp_path, monkeypatch):
    items = delete_most(context, crowd(context, 4000))
    wipe = database.PagedFile.wipe
    with closing(sqlite3.connect(tmp_path / "reidloop.db")) as other:

        def read_and_wipe(*arguments):
            other.executescript("PRAGMA cache_size=9999; SELECT * FROM gallery_vectors")
            wipe(*arguments)

        monkeypatch.setattr(database.PagedFile, "wipe", read_and_wipe)
        assert context.db.scrub()
        with other:  # in place, so that no row moves
            other.execute("UPDATE gallery_vectors SET vector = zeroblob(length(vector))")
        assert not copies(context, items)


def test_erasing_one_item_writes_little_of_a_large_file(context, tmp_path):
    items = crowd(context, 10_000)
    assert context.db.scrub()  # as any earlier erasure did
    before = psutil.Process().io_counters().write_chars
    assert work(context, request(context, item_ids=[77])).state == "succeeded"
    written = psutil.Process().io_counters().write_chars - before
    assert written < (tmp_path / "reidloop.db").stat().st_size / 10
    assert traces(context, *items[77], *items[78]) == set(items[78])


def test_an_erasure_waits_in_the_queue_for_a_backup_to_read_its_rows(context, monkeypatch):
    monkeypatch.setattr("reidloop_services.core.objects.SHORT_WAIT_SECONDS", 0)
    monkeypatch.setattr(database, "SHORT_WAIT_SECONDS", 0)
    context = configured(context, sweep_seconds=0, max_attempts=1)
    with context.db.read() as backup:
        backup.scalar(select(GalleryItem))
        job = request(context, person_id="Ann-Example")
        run(work(context, job, until="erase"))
        (stage,) = get_job(context, job.id).stages
        assert (stage.state, "a backup" in stage.details["waiting_for"]) == ("queued", True)
        monkeypatch.setattr(erase_stage, "LONGEST_WAIT", timedelta(0))
        assert work(context, job).error.code == "database_busy"
    done = work(context, retry_job(context, job.id))
    assert (done.result["removed"]["items"], done.stages[0].details) == (1, {})
    assert not traces(context, "Ann-Example")


def test_room_is_checked_before_anything_is_written(context, monkeypatch):
    items = crowd(context, 3000)
    accept(context, "b")
    pending, before = erase(context, ErasureRequest(domain="b", person_id="p3")), stored_keys(context)
    usage = shutil.disk_usage(".")

    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=2**20))
    with pytest.raises(UnavailableError, match=r"has 1\.0 MB free"):
        work(context, pending)
    assert stored_keys(context) == before

    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=2**21))
    for too_much in (
        lambda: delete_gallery(context, "g"),
        lambda: request(context, item_ids=[*items][:1000]),
    ):
        with pytest.raises(UnavailableError, match="Free some space"):
            too_much()
    assert work(context, request(context, item_ids=[2])).result["removed"]["items"] == 1
