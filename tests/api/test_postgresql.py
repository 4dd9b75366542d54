"""PostgreSQL behind a pooler, with several writers, and after years of use."""

import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import psycopg
import pytest
from sqlalchemy import BigInteger, Engine, event, text

from reidloop_services.access.audit_log import Event
from reidloop_services.access.roles import READ_IDS, SETTINGS_ADMIN
from reidloop_services.core.context import Context
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.timeouts import Budget, within
from reidloop_services.jobs.service import get_job
from reidloop_services.ops.schema import metadata
from tests.support.deployment import configured, open_context
from tests.support.files import picture
from tests.support.jobs import work
from tests.support.learning import RECIPE, add_version
from tests.support.servers import Server, free_port, wait_for

pytestmark = pytest.mark.parametrize("_idle_environment", ["cluster"], indirect=True)
PGBOUNCER = """
[databases]
* = host=127.0.0.1 port={postgres} user=reidloop
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
"""


@pytest.fixture
def pooled(servers, environment):
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    assert program, "This test needs PgBouncer. On Debian: apt-get install pgbouncer"
    servers.environment("pooled", 0)
    port, root = free_port(), servers.programs.parents[1]
    url = f"postgresql://reidloop@127.0.0.1:{port}/pooled"
    (root / "pgbouncer.ini").write_text(
        PGBOUNCER.format(postgres=servers.postgres_url.rpartition(":")[2], port=port)
    )
    command = [program, "--quiet", root / "pgbouncer.ini"]
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}
    pooler = Server(
        "PgBouncer", lambda: subprocess.Popen(command, **owner), lambda: psycopg.connect(url).close()
    )
    context = open_context(environment | {"REIDLOOP_DATABASE_URL": url, "REIDLOOP_S3_BUCKET": "pooled"})
    try:
        pooler.wait()
        yield context
    finally:
        context.db.engine.dispose()
        pooler.stop(signal.SIGKILL)


def fill_search_and_erase(api, context, times):
    def enrol(seed):
        response = api.post(
            "/v1/galleries/g/items", files={"images": picture(seed)}, headers={"Idempotency-Key": str(seed)}
        )
        return response.raise_for_status().json()["items"][0]["id"]

    def found():
        response = api.post("/v1/galleries/g/search", files={"image": picture()}, data={"k": 100})
        return {match["item_id"] for match in response.raise_for_status().json()["matches"]}

    with ThreadPoolExecutor(4) as pool:
        first, *rest = ids = sorted(pool.map(enrol, range(times)))
    assert found() == set(ids)
    assert api.get(f"/v1/galleries/g/items/{first}").json()["id"] == first
    page = api.get("/v1/galleries/g/items", params={"cursor": first}).json()
    assert [item["id"] for item in page["items"]] == rest
    job = api.delete(f"/v1/galleries/g/items/{first}").json()["job"]
    assert work(context, get_job(context, job["id"])).state == "succeeded"
    assert found() == set(rest)
    return ids


def test_everything_works_through_pgbouncer_in_transaction_mode(serve, pooled):
    migrate(pooled.db)
    pooled.store.prepare()
    add_version(pooled)
    api = serve(configured(pooled, serving_runtime="torch"))
    api.put("/v1/galleries/g")
    fill_search_and_erase(api, pooled, times=12)  # psycopg would prepare a statement at its sixth use
    with pooled.db.read() as session:  # a newer PgBouncer can follow them, and would hide the fault
        assert session.scalar(text("SELECT count(*) FROM pg_prepared_statements")) == 0


def test_a_search_takes_four_lone_statements_and_outlives_its_connections(serve, context):
    add_version(context)
    api, vector = serve(context), [1] * RECIPE.network.dimension
    api.put("/v1/galleries/g")
    api.post("/v1/galleries/g/vectors", json={"model_version": 1, "items": [{"vector": vector}]})
    key, statements = api.post("/v1/keys", json={"name": "desk", "role": "search"}).json(), []

    def search():
        form, headers = {"vector": str(vector), "model_version": 1}, {"Authorization": f"Bearer {key['key']}"}
        return api.post("/v1/galleries/g/search", data=form, headers=headers).status_code

    def note(connection, cursor, statement, *_):
        if threading.current_thread().name.startswith("search"):
            statements.append((statement.split()[0], cursor.connection.autocommit))

    assert search() == 200
    event.listen(Engine, "before_cursor_execute", note)
    try:
        assert search() == 200
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert statements == [("SELECT", True)] * 3 + [("INSERT", True)]
    with context.db.append() as session:
        idle = "FROM pg_stat_activity WHERE query LIKE 'INSERT INTO audit%' AND datname = current_database()"
        assert session.scalars(text(f"SELECT pg_terminate_backend(pid, 5000) {idle}")).all()
    assert search() == 200
    assert len(api.get("/v1/audit", params={"action": "search"}).json()["items"]) == 3
    api.delete(f"/v1/keys/{key['id']}").raise_for_status()
    assert search() == 401


def test_a_slow_audit_entry_has_a_statements_time_and_is_written_once(context):
    def disclose():
        with within(Budget(wait_seconds=0.5, statement_seconds=60)):
            Event(context, SETTINGS_ADMIN, READ_IDS).end("ok")

    with ThreadPoolExecutor(1) as pool, context.db.append() as session:
        session.execute(text("LOCK TABLE audit_entries"))
        written = pool.submit(disclose)
        wait([written], 2)
        session.commit()
    written.result()
    with context.db.read() as session:
        assert session.scalar(text("SELECT count(*) FROM audit_entries")) == 1


def test_no_counter_ends_at_32_bits(serve, context):
    add_version(context)
    api = serve(configured(context, serving_runtime="torch"))
    api.put("/v1/galleries/g", json={"keep_images": True})
    counted = [table for table in metadata.tables.values() if table.autoincrement_column is not None]
    wide = [table for table in counted if isinstance(table.autoincrement_column.type, BigInteger)]
    assert {table.name for table in wide} >= {
        "gallery_items",
        "keyed_requests",
        "trash",
        "stages",
        "erasures",
    }
    with context.db.write() as session:
        for table in wide:
            sequence = f"pg_get_serial_sequence('{table.name}', 'id')"
            session.execute(text(f"SELECT setval({sequence}, nextval({sequence}) + 2147483647)"))
        session.execute(text("UPDATE jobs SET number = number + 2147483647, turn = turn + 2147483647"))
    assert min(fill_search_and_erase(api, context, times=3)) >= 2**31


def test_no_gallery_waits_for_another_and_other_writers_wait_for_all(serve, context):
    add_version(context)
    # Its own connections and queues, as another process has.
    settings = context.settings.model_copy(update={"wait_seconds": 0.5})
    elsewhere = Context.open(settings, context.send)
    api, hasty = serve(context), serve(elsewhere)
    body = {"model_version": 1, "items": [{"vector": [1] * RECIPE.network.dimension}] * 20}
    for name in "abcd":
        api.put(f"/v1/galleries/{name}")

    def enrol(http, name):
        return http.post(f"/v1/galleries/{name}/vectors", json=body).status_code

    def have_checked_in():  # which takes the turn of all, and so would wait here and hold up the rest
        with context.db.read() as session:
            return session.scalar(text("SELECT count(*) FROM api_processes")) >= 2

    wait_for(have_checked_in, "both processes")
    with ThreadPoolExecutor(5) as pool:
        with context.db.write(gallery="a"), context.db.write(gallery="b"), context.db.write(gallery="c"):
            queued = [pool.submit(enrol, api, "a") for _ in range(5)]  # more than there are connections
            assert (enrol(hasty, "a"), hasty.put("/v1/galleries/e").status_code) == (503, 503)
            assert enrol(api, "d") == 201
            assert not any(one.done() for one in queued)
        assert [one.result() for one in queued] == [201] * 5
    with context.db.write():
        assert enrol(hasty, "d") == 503
    assert [one["item_count"] for one in api.get("/v1/galleries").json()["items"]] == [100, 0, 0, 20]
    elsewhere.db.engine.dispose()
