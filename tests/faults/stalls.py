"""Faults in which something stops or swells, and does not die. Search must go on, or say why within 5 s."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx

from tests.faults.user import KEPT
from tests.support.files import picture
from tests.support.servers import wait_for
from tests.support.stalls import begin_request, filled, flat_png, status_of

MIB = 2**20
PROMISED_SECONDS = 5
ANY_REPLY_SECONDS = 30
SEARCH, ITEMS = (f"/v1/galleries/{KEPT}/{route}" for route in ("search", "items"))
PHOTO = picture()


class Caller:
    """Calls one API, which has searched before, and complains of a reply that is late or wrong."""

    def __init__(self, run):
        self.run, self.api = run, run.installation.apis[0]
        self.api.wait_until_ready()
        wait_for(lambda: run.user.search(self.api.url, KEPT) is not None, "a first search")

    def expect(self, statuses, named, method, path, seconds=PROMISED_SECONDS, **request):
        began = time.monotonic()
        response = self.run.user.send(self.api.url, method, path, timeout=2 * seconds, **request)
        took = time.monotonic() - began
        if response is None or took > seconds or response.status_code not in statuses:
            self.run.complain(f"{method} {path} gave {response} after {took:.1f} s")
        elif response.is_error and named not in response.text:
            self.run.complain(f"{method} {path} does not name {named!r}: {response.text}")
        call = f"{method} {path}", None if response is None else response.status_code
        self.run.slowest[call] = max(took, self.run.slowest.get(call, 0))

    def search(self, may_fail_for=None):
        statuses = [200, 503] if may_fail_for else [200]
        self.expect(statuses, may_fail_for, "POST", SEARCH, files={"image": PHOTO})

    def enrolment_fails(self, named):
        self.expect([503], named, "POST", ITEMS, ANY_REPLY_SECONDS, files={"images": PHOTO})

    def upload_fails(self, named):
        path = "/v1/domains?name=refused&train=false"
        self.expect([503], named, "POST", path, ANY_REPLY_SECONDS, content=bytes(MIB))


def silence_uploads(run, pause):
    caller, paths = Caller(run), ("/v1/domains?name=silent", f"/v1/galleries/{KEPT}/imports") * 32
    silent = [begin_request(caller.api.url, "POST", path, content=bytes(MIB)) for path in paths]
    caller.search()
    for path in ("/readyz", "/metrics"):
        caller.expect([200], None, "GET", path)
    if (statuses := {status_of(connection) for connection in silent}) != {408}:
        run.complain(f"silent uploads got {statuses}")
    return True


def freeze_store(run, pause):
    caller = Caller(run)
    with run.installation.servers.store.frozen(), ThreadPoolExecutor(50) as pool:
        probes = [pool.submit(caller.expect, [503], "object store", "GET", "/readyz") for _ in range(50)]
        caller.search()
        caller.upload_fails("object store")
    return [probe.result() for probe in probes]


def freeze_postgresql(run, pause):
    caller = Caller(run)
    with run.installation.servers.postgres.frozen():
        caller.search(may_fail_for="database")
        caller.expect([503], "database", "GET", "/readyz")
        caller.enrolment_fails("database")
    return True


def freeze_redis(run, pause):
    caller = Caller(run)
    run.user.insist("PUT", "/v1/galleries/spare").raise_for_status()
    with run.installation.servers.broker.frozen():
        caller.search()
        caller.expect([503], "broker", "GET", "/readyz")
        caller.expect([200], None, "GET", "/readyz?without=broker")
        caller.expect([202], None, "DELETE", "/v1/galleries/spare", ANY_REPLY_SECONDS)
    return True


def hold_write_lock(run, pause):
    caller = Caller(run)
    with run.context.db.write(), ThreadPoolExecutor(21) as pool:
        enrolments = [pool.submit(caller.enrolment_fails, "its turn to write") for _ in range(21)]
        time.sleep(1)  # until they all wait
        caller.expect([200], None, "GET", "/v1/jobs")
        caller.search(may_fail_for="its turn to write" if run.context.db.is_sqlite else None)
    return [enrolment.result() for enrolment in enrolments]


def hold_snapshot(run, pause):
    """As a backup does, while the stage erases."""
    caller = Caller(run)
    with run.context.db.read() as session:
        session.connection().exec_driver_sql("SELECT count(*) FROM jobs")
        caller.search()
        run.pauses.run_out(pause, seconds=2)
        caller.search()
        run.pauses.run_out(pause)
    return True


def flood_with_pixels(run, pause):
    caller, large = Caller(run), ("images", flat_png(5000))
    caller.expect([413], "pixels", "POST", "/v1/embeddings", files=[large] * 256)
    with ExitStack() as clients:
        for _ in range(8):
            request = begin_request(caller.api.url, "POST", "/v1/embeddings", files=[large] * 24, sent=None)
            clients.enter_context(request)
        time.sleep(1)  # until they all decode
        caller.search()
    left_at = sum(caller.api.process.cpu_times()[:2])
    time.sleep(10)
    if (spent := sum(caller.api.process.cpu_times()[:2]) - left_at) > 4:
        run.complain(f"the API worked for {spent:.0f} s after its clients had left")
    return True


def flood_with_bytes(run, pause):
    """Files of under a mebibyte, which the form's parser keeps in memory, from senders who never finish."""
    caller, lists = Caller(run), b'{"item_ids":[' + b"[]," * 10_000_000 + b"[]]}"
    headers = {"Content-Type": "application/json"}
    caller.expect([413], "limit", "POST", "/v1/erasures", content=lists, headers=headers)
    form = httpx.Request("POST", caller.api.url, files=[("images", bytes(MIB - 1))] * 32)
    request = {"content": form.read(), "headers": {"Content-Type": form.headers["Content-Type"]}}
    before = peak = caller.api.process.memory_info().rss
    with ExitStack() as clients:
        for _ in range(64):
            sent = form.read()[:-100]
            clients.enter_context(
                begin_request(caller.api.url, "POST", "/v1/embeddings", sent=sent, **request)
            )
            peak = max(peak, caller.api.process.memory_info().rss)
        caller.search()
    run.say(f"2,048 MiB of bodies took {(peak - before) / MIB:.0f} MiB")
    if peak - before > 1024 * MIB:
        run.complain("the bodies took too much memory")
    return True


def fill_disk(run, pause):
    caller = Caller(run)
    with filled(run.context.settings.home):
        caller.expect([503], "disk", "GET", "/readyz")
        caller.upload_fails("disk is full")
        caller.search(may_fail_for="disk is full")
    return True
