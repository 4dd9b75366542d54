"""Where a server or its client does not do what one would assume."""

import fcntl
import io
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from sqlalchemy import event, select, text

from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.errors import UnavailableError
from reidloop_services.core.health import outages_as_errors
from reidloop_services.core.objects import Trash, discard
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage.s3 import MOST_PARTS, PART_BYTES
from reidloop_worker.broker import Broker
from tests.support.deployment import open_context

S3 = {"REIDLOOP_S3_ACCESS_KEY": "a", "REIDLOOP_S3_SECRET_KEY": "b", "REIDLOOP_S3_SECURE": "false"}


@pytest.fixture
def scripted_store(tmp_path):
    """A store whose server gives these replies to its POSTs, which a real one cannot be made to give."""
    replies = []

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = replies.pop(0) if self.command == "POST" else (200, "<Empty/>")
            self.send_response(status)
            for name, value in (
                ("Content-Type", "application/xml"),
                ("Content-Length", len(body)),
                ("ETag", "e"),
            ):
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_PUT = do_POST = reply

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        endpoint = {"REIDLOOP_S3_ENDPOINT": f"127.0.0.1:{server.server_port}", "REIDLOOP_HOME": tmp_path}
        yield open_context(S3 | endpoint).store, replies
        server.shutdown()


def error(code):
    return f"<Error><Code>{code}</Code><Message>No.</Message></Error>"


def test_an_upload_that_fails_after_a_200_is_not_taken_for_stored(scripted_store):
    store, replies = scripted_store
    replies += [(200, "<Begun><UploadId>1</UploadId></Begun>"), (200, error("InternalError"))]
    with pytest.raises(UnavailableError, match="object store"), outages_as_errors():
        store.put("models/large", io.BytesIO(bytes(PART_BYTES + 1)))
    assert not replies


def test_a_deletion_is_sent_again_when_the_store_is_busy_and_a_full_store_gives_503(scripted_store):
    store, replies = scripted_store
    replies += [(503, error("SlowDown")), (200, "<DeleteResult/>"), (507, error("StorageFull"))]
    store.delete(["models/a"])
    with pytest.raises(UnavailableError, match="object store"), outages_as_errors():
        store.delete(["models/a"])


def test_the_largest_upload_fits_into_the_parts_that_s3_takes(tmp_path):
    settings = {
        "REIDLOOP_S3_ENDPOINT": "unused",
        "REIDLOOP_HOME": tmp_path,
        "REIDLOOP_MAX_UPLOAD_BYTES": 2**40,
    }
    assert open_context(S3 | settings).store.part_bytes * MOST_PARTS >= 2**40


@pytest.mark.slow
@pytest.mark.parametrize("_idle_environment", ["cluster"], indirect=True)
def test_listing_and_deleting_go_past_a_page_of_1000(context):
    keys = {context.store.put_bytes(f"models/many/{number}", b"") for number in range(1010)}
    assert {found.key for found in context.store.list("models/many/")} == keys
    context.store.delete(found.key for found in context.store.list("models/many/"))
    assert not [*context.store.list("models/many/")]


def test_writers_go_on_while_a_reader_keeps_sqlites_log_from_being_emptied(tmp_path):
    db = open_context({"REIDLOOP_HOME": tmp_path}).db
    migrate(db)
    emptying = threading.Thread(target=db.forget_deleted_rows)
    with db.read() as reader:
        reader.scalar(select(Trash))
        with db.write() as session:
            discard(session, "first")
        emptying.start()
        time.sleep(0.1)
        with db.write() as session:
            discard(session, "second")
        assert emptying.is_alive()
    emptying.join()
    assert (tmp_path / "reidloop.db-wal").stat().st_size == 0


def test_a_writer_sees_the_one_before_it_whatever_the_servers_default(servers, tmp_path):
    url = servers.environment("strict", 0)["REIDLOOP_DATABASE_URL"]
    options = "?options=-c%20default_transaction_isolation%3Dserializable"
    db = open_context({"REIDLOOP_HOME": tmp_path, "REIDLOOP_DATABASE_URL": url + options}).db
    for transaction, level in ((db.read, "repeatable read"), (db.write, "read committed")):
        with transaction() as session:
            assert session.scalar(text("SHOW transaction_isolation")) == level
    db.engine.dispose()


def test_the_broker_is_ours_and_its_certificate_is_checked(monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "redis://another-program.example")
    app = Broker(Settings(broker_url="rediss://ours.example")).app
    for unopened in (app.connection_for_read(), app.connection_for_write()):
        assert (unopened.hostname, unopened.ssl) == ("ours.example", {"ssl_cert_reqs": ssl.CERT_REQUIRED})


def test_on_sqlite_a_checkpoint_never_meets_another_connections_write(tmp_path):
    """Together they can corrupt the file. A commit checkpoints by itself, after SQLite's own lock is free."""
    db, inside = open_context({"REIDLOOP_HOME": tmp_path}).db, []

    def has_the_turn():
        with (tmp_path / "reidloop.db.lock").open() as other_process:
            try:
                fcntl.flock(other_process, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def trace(statement):
        if statement.startswith(("COMMIT", "VACUUM", "PRAGMA wal_checkpoint")):
            inside.append((statement, has_the_turn()))

    event.listen(db.engine, "connect", lambda connection, _: connection.set_trace_callback(trace))
    migrate(db)
    for transaction in (db.write, db.append):
        with transaction() as session:
            discard(session, "a")
    db.forget_deleted_rows()
    assert db.scrub()
    assert {statement for statement, _ in inside} >= {"COMMIT", "PRAGMA wal_checkpoint(TRUNCATE)"}
    assert all(had_it for _, had_it in inside)
    assert not has_the_turn()
