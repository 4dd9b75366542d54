"""Whatever stops, each request gets a reply. None of these faults would end by itself."""

import hashlib
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from sqlalchemy import event, text

from reidloop_api import limits
from reidloop_services.core.db.migrations import migrate
from reidloop_services.models.serving import ModelServer
from tests.support.deployment import configured, open_context, stored_keys
from tests.support.files import picture
from tests.support.learning import add_version
from tests.support.modes import both_modes, embedded_only
from tests.support.servers import wait_for
from tests.support.stalls import begin_request, filled, small_disk, status_of

cluster_only = pytest.mark.parametrize("_idle_environment", ["cluster"], indirect=True)
PHOTO, ARCHIVE = picture(), bytes(5000)


def search(api, **request):
    return api.post("/v1/galleries/g/search", files={"image": PHOTO}, **request)


def enrol(api):
    return api.post("/v1/galleries/g/items", files={"images": PHOTO})


def refusal(response):
    assert response.status_code == 503, response.text
    return response.json()["detail"]


def sign_in(api):
    """Gives the header that the dashboard's forms need."""
    page = api.get(api.post("/v1/sign-in-links").json()["path"], follow_redirects=True)
    return {"X-CSRF-Token": page.text.split('name="csrf-token" content="')[1].split('"')[0]}


@pytest.fixture
def serve_gallery(serve):
    def start(context, **settings):
        add_version(context)
        api = serve(configured(context, serving_runtime="torch", **settings))
        api.put("/v1/galleries/g")
        wait_for(lambda: enrol(api).is_success and search(api).is_success, "a first search")
        return api

    return start


@embedded_only
def test_silent_uploads_take_nothing_from_other_requests_and_get_408(serve, serve_gallery, context):
    api = serve_gallery(context, silent_client_seconds=3600)
    part = {"size": len(ARCHIVE), "sha256": hashlib.sha256(ARCHIVE).hexdigest()}
    transfer = api.post("/v1/transfers", json={"gallery": "g", "parts": [part]}).json()["id"]
    impatient = serve(configured(context, silent_client_seconds=0.2, serving_runtime="torch"))
    before, tokens = stored_keys(context), {one: sign_in(one) for one in (api, impatient)}
    routes = [
        ("POST", "/v1/domains?name=a"),
        ("POST", "/v1/galleries/g/imports"),
        ("PUT", f"/v1/transfers/{transfer}/parts/0"),
        ("POST", "/ui/uploads?name=a"),
    ]

    def fall_silent(api, route):
        headers = {"Cookie": "; ".join(map("=".join, api.cookies.items()))} | tokens[api]
        return begin_request(api.base_url, *route, content=ARCHIVE, headers=headers)

    with ExitStack() as silent:
        for route in routes * 16:
            silent.enter_context(fall_silent(api, route))
        wait_for(lambda: len(api.get("/v1/audit").json()["items"]) > 48, "the uploads to begin")
        for response in (
            search(api),
            api.get("/readyz"),
            api.get("/metrics"),
            api.put("/v1/galleries/other"),
        ):
            assert response.is_success
    assert [status_of(fall_silent(impatient, route)) for route in routes] == [408] * len(routes)
    wait_for(lambda: stored_keys(context) == before, "the partial uploads to go")


@embedded_only
def test_a_trickle_gets_408_as_silence_does(serve, context):
    api = serve(configured(context, silent_client_seconds=0.5))
    with begin_request(api.base_url, "POST", "/v1/domains?name=a", content=ARCHIVE, sent=b"") as connection:
        connection.settimeout(0.1)
        for _ in range(200):
            try:
                reply = connection.recv(12, socket.MSG_PEEK)
                break
            except TimeoutError:
                connection.sendall(b"x")
    assert reply.endswith(b"408")


@embedded_only
def test_a_request_that_finds_no_place_is_refused_and_other_kinds_go_on(serve, context, monkeypatch):
    monkeypatch.setitem(limits.PLACES, "upload", 1)
    api = serve(configured(context, wait_seconds=0.3))
    with begin_request(api.base_url, "POST", "/v1/domains?name=a", content=ARCHIVE):
        wait_for(lambda: api.get("/v1/audit").json()["items"], "the upload to begin")
        assert "1 upload requests already" in refusal(api.post("/v1/domains?name=b", content=ARCHIVE))
        assert api.put("/v1/galleries/g").is_success


@cluster_only
def test_a_frozen_store_is_named_and_search_goes_on(serve_gallery, context, servers):
    api = serve_gallery(context, search_seconds=3, wait_seconds=1)
    with servers.store.frozen(), ThreadPoolExecutor(50) as pool:
        probes = [pool.submit(api.get, "/readyz") for _ in range(45)]
        upload = pool.submit(api.post, "/v1/domains?name=a", content=ARCHIVE)
        assert {refusal(probe.result()) for probe in probes} == {
            "Failing: object store. The log has the cause."
        }
        assert "The object store does not answer" in refusal(upload.result())
        assert search(api).is_success
        assert api.get("/readyz?without=store").is_success
    wait_for(lambda: api.get("/readyz").is_success, "the store to answer")


@cluster_only
def test_a_frozen_database_is_named_by_every_request(serve_gallery, context, servers):
    api = serve_gallery(context, search_seconds=1, wait_seconds=1)
    key = {
        "Authorization": "Bearer " + api.post("/v1/keys", json={"name": "a", "role": "search"}).json()["key"]
    }
    token = sign_in(api)
    requests = [
        lambda: search(api),
        lambda: search(api, headers=key),
        lambda: api.post("/ui/galleries/g/search", files={"image": PHOTO}, headers=token),
        lambda: enrol(api),
        lambda: api.get("/v1/jobs"),
        lambda: api.get("/readyz"),
    ]
    with servers.postgres.frozen(), ThreadPoolExecutor(len(requests)) as pool:
        for response in pool.map(lambda send: send(), requests):
            assert "database" in refusal(response)
    wait_for(lambda: search(api).is_success, "search to come back")


@cluster_only
def test_a_statement_that_gets_no_reply_is_given_up(serve, context, request):
    def sleep_first(connection, cursor, statement, *_):
        if "FROM jobs" in statement:
            cursor.execute("SELECT pg_sleep(120)")

    api = serve(configured(context, wait_seconds=0.2))
    event.listen(context.db.engine, "before_cursor_execute", sleep_first)
    request.addfinalizer(lambda: event.remove(context.db.engine, "before_cursor_execute", sleep_first))
    assert "The database does not answer" in refusal(api.get("/v1/jobs"))
    with context.db.append() as session:
        session.execute(
            text("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
        )


@both_modes
def test_writers_behind_a_frozen_one_get_503_and_readers_keep_their_connections(
    serve_gallery, context, environment
):
    api, other_process = (
        serve_gallery(context, search_seconds=3, wait_seconds=1),
        open_context(environment).db,
    )
    with other_process.write(), ThreadPoolExecutor(21) as pool:
        enrolments = [pool.submit(enrol, api) for _ in range(21)]
        assert api.get("/v1/galleries/g").json()["item_count"] == 1
        assert all("its turn to write" in refusal(one.result()) for one in enrolments)
        if context.db.is_sqlite:  # where its entry in the audit log needs a turn too
            assert "its turn to write" in refusal(search(api))
        else:
            assert search(api).is_success
    other_process.engine.dispose()
    assert api.get("/v1/galleries/g").json()["item_count"] == 1


@embedded_only
def test_search_keeps_connections_when_other_readers_hold_all_of_theirs(serve_gallery, context):
    api = serve_gallery(context, wait_seconds=1)
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(context.db.read())
        assert "a connection to the database" in refusal(api.get("/v1/jobs"))
        assert search(api).is_success
        assert api.get("/readyz").is_success


@embedded_only
def test_a_search_that_stands_still_is_answered_and_one_that_goes_on_is_not_cut_short(
    serve_gallery, context, monkeypatch
):
    api, pixels, go = serve_gallery(context, search_seconds=1.5), ModelServer._pixels, threading.Event()
    api.app.state.models._slice = 1

    def decoding_for(seconds):
        monkeypatch.setattr(ModelServer, "_pixels", lambda *given: (go.wait(seconds), pixels(*given))[1])

    decoding_for(0.2)
    assert api.post("/v1/galleries/g/search", files=[("image", PHOTO)] * 9).is_success
    decoding_for(None)
    overdue = search(api)
    go.set()
    assert refusal(overdue).startswith("The search waited 1.5 seconds")
    assert overdue.headers["Retry-After"] == "1"
    wait_for(lambda: api.get("/v1/audit").json()["items"][0]["outcome"] == "abandoned", "its entry")


@contextmanager
def disk_or_skip(folder):
    with ExitStack() as stack:
        try:
            disk = stack.enter_context(small_disk(folder, 4))
        except subprocess.CalledProcessError:
            pytest.skip("this user may not mount a disk")
        yield disk


def test_a_full_disk_is_named_and_fails_readiness(serve, tmp_path):
    with disk_or_skip(tmp_path / "disk") as disk:
        context = open_context({"REIDLOOP_HOME": disk})
        migrate(context.db)
        context.store.prepare()
        api = serve(context)
        assert api.get("/readyz").is_success  # SQLite makes its shared-memory file while there is room
        with filled(disk):
            assert "disk is full" in refusal(api.put("/v1/galleries/g"))
            assert refusal(api.get("/readyz")).startswith("Failing: disk")
        assert api.put("/v1/galleries/g").is_success
        assert api.get("/readyz").is_success


@embedded_only
def test_a_full_disk_is_not_blamed_on_the_sender_of_a_large_image(api, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/full", "w+b", 0))  # noqa: PTH123, SIM115
    assert "disk is full" in refusal(api.post("/v1/embeddings", files={"images": bytes(2**21)}))
    assert "disk" in refusal(api.get("/readyz"))
