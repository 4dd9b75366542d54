"""Archives in parts, and uploads that are sent twice."""

import hashlib
import json

import httpx
import pytest
from sqlalchemy import select, update
from typer.testing import CliRunner

from reidloop import ApiError, Client, ReidloopError, uploads
from reidloop.cli.main import app
from reidloop.connection import FOR_A_PART, NEVER
from reidloop_services.core.db.base import now
from reidloop_services.core.objects import empty_trash
from reidloop_services.jobs.idempotency import caller_key
from reidloop_services.jobs.service import get_job
from reidloop_services.privacy.orphans import remove_orphans
from reidloop_services.sites.schemas import NewDomainOptions, UpdateOptions
from reidloop_services.sites.tables import Upload
from reidloop_services.updates.submit import create_domain, update_domain
from reidloop_services.uploads.transfers import Transfer, expire_transfers
from tests.support.deployment import KEY, stored_keys
from tests.support.files import person_folders, write_folder, zipped
from tests.support.jobs import work
from tests.support.learning import add_version
from tests.support.modes import both_modes
from tests.support.traces import traces

ARCHIVE = zipped(person_folders())
PARTS = [ARCHIVE[start : start + 20_000] for start in range(0, len(ARCHIVE), 20_000)]


def begin(api, sent=(), **destination):
    parts = [{"size": len(part), "sha256": hashlib.sha256(part).hexdigest()} for part in PARTS]
    transfer = api.post("/v1/transfers", json={**destination, "parts": parts}).raise_for_status().json()
    for number in sent:
        api.put(f"/v1/transfers/{transfer['id']}/parts/{number}", content=PARTS[number]).raise_for_status()
    return transfer["id"]


def code(response):
    return response.json().get("code", response.status_code)


def done(context, response):
    return work(context, get_job(context, response.raise_for_status().json()["job"]["id"]))


def held(api, kind):
    return next(one for one in api.get("/v1/inventory").json()["items"] if one["kind"] == kind)


@both_modes
def test_parts_arrive_in_any_order_at_any_process_and_give_the_archive(context, serve):
    one, other = serve(context), serve(context)
    transfer = begin(one, [2, 2], domain="a")
    finish, part = f"/v1/domains?name=a&transfer={transfer}", f"/v1/transfers/{transfer}/parts"
    for wrong in (b"", PARTS[1], PARTS[0][:-1], PARTS[0] + b"!"):
        assert code(one.put(f"{part}/0", content=wrong)) == "checksum_mismatch"
    assert code(one.put(f"{part}/3", content=b"x")) == "part_not_found"
    assert code(other.post(finish)) == "parts_missing"
    assert other.get(f"/v1/transfers/{transfer}").json()["missing"] == [0, 1]

    assert begin(other, [1, 0], domain="a") == transfer
    assert code(one.post(finish.replace("name=a", "name=b"))) == "wrong_transfer"
    assert code(one.post(finish, content=ARCHIVE)) == "invalid_request"
    context.store.delete(key for key in stored_keys(context) if "/1-" in key)
    assert code(one.post(finish)) == "parts_missing"
    assert other.get(f"/v1/transfers/{transfer}").json()["missing"] == [1], "a lost part is asked for again"
    begin(other, [1], domain="a")

    assert code(one.post(finish)) == 202
    empty_trash(context)
    assert [context.store.get(key) for key in stored_keys(context)] == [ARCHIVE]
    assert code(one.post(f"/v1/domains/a/updates?transfer={transfer}")) == "transfer_not_found"


@both_modes
def test_parts_are_in_the_inventory_and_no_orphans_until_they_expire_or_are_abandoned(api, context):
    old, fresh = begin(api, [0], domain="a"), begin(api, [1], domain="b")
    context.store.put_bytes(f"transfers/{old}/2-unrecorded", PARTS[2])
    remove_orphans(context, remove_orphans(context, set()))
    parts = held(api, "transfer_parts")
    assert (parts["count"], parts["bytes"], bool(parts["deadline"])) == (2, 40_000, True)
    assert traces(context, *PARTS) == set(PARTS[:2])

    with context.db.write() as session:
        session.execute(update(Transfer).where(Transfer.id == old).values(expires_at=now()))
    expire_transfers(context)
    assert [one["id"] for one in api.get("/v1/transfers").json()["items"]] == [fresh]
    assert api.delete(f"/v1/transfers/{fresh}").json()["received_bytes"] == 20_000
    assert stored_keys(context) == set()


@pytest.mark.parametrize("place", ["domain", "gallery"])
def test_an_erasure_or_a_deletion_takes_the_unfinished_transfers_of_its_place_alone(api, context, place):
    api.put("/v1/galleries/a")
    done(context, api.post("/v1/domains?name=a&train=false", content=zipped(person_folders(4, shots=1))))
    elsewhere = begin(api, [1], **{"gallery" if place == "domain" else "domain": "a"})
    for request in (
        lambda: api.post("/v1/erasures", json={place: "a", "person_id": "p9"}),
        lambda: api.delete("/v1/domains/a" if place == "domain" else "/v1/galleries/a"),
    ):
        transfer = begin(api, [0], **{place: "a"})
        assert done(context, request()).result["removed"]["unfinished_transfers"] == 1
        assert code(api.put(f"/v1/transfers/{transfer}/parts/1", content=PARTS[1])) == "transfer_not_found"
        assert traces(context, *PARTS) == {PARTS[1]}
    assert [one["id"] for one in api.get("/v1/transfers").json()["items"]] == [elsewhere]


def test_an_erasure_while_the_parts_are_joined_stops_the_import(api, context, monkeypatch):
    add_version(context)
    api.put("/v1/galleries/g")
    transfer, put = begin(api, range(3), gallery="g"), context.store.put

    def put_and_erase(key, content):
        put(key, content)
        api.post("/v1/erasures", json={"gallery": "g", "person_id": "p0"}).raise_for_status()

    monkeypatch.setattr(context.store, "put", put_and_erase)
    assert code(api.post(f"/v1/galleries/g/imports?transfer={transfer}")) == "transfer_not_found"
    empty_trash(context)
    assert not traces(context, *PARTS)


def test_a_limited_key_reaches_its_own_galleries_transfers_alone(api):
    api.put("/v1/galleries/own")
    site = begin(api, domain="own")
    key = api.post("/v1/keys", json={"name": "k", "role": "trainer", "galleries": ["own"]}).json()["key"]
    api.headers["Authorization"] = f"Bearer {key}"
    own = begin(api, [0], gallery="own")
    assert [one["id"] for one in api.get("/v1/transfers").json()["items"]] == [own]
    for method, path in (("GET", ""), ("DELETE", ""), ("PUT", "/parts/0")):
        assert code(api.request(method, f"/v1/transfers/{site}{path}")) == "forbidden"
    with pytest.raises(httpx.HTTPStatusError, match="403"):
        begin(api, domain="own")


@pytest.fixture
def in_parts(api, monkeypatch):
    """Any upload counts as large. Gives the numbers of the parts sent; the line breaks at part 3, once."""
    for name, value in {"LARGE_BYTES": 1, "PART_BYTES": 16_000, "FOR_A_PART": NEVER}.items():
        monkeypatch.setattr(uploads, name, value)
    monkeypatch.setenv("REIDLOOP_URL", str(api.base_url))
    monkeypatch.setenv("REIDLOOP_API_KEY", KEY)
    sent, handle = [], httpx.HTTPTransport.handle_request

    def unreliable(transport, request):
        if "/parts/" in request.url.path:
            sent.append(int(request.url.path.rpartition("/")[2]))
            if sent == [0, 1, 2, 3]:
                raise httpx.WriteError("the line broke")
        return handle(transport, request)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", unreliable)
    return sent


@pytest.mark.parametrize(
    "command",
    [
        "upload {} --name b --no-train",
        "update a {} --no-train --replace-evaluation-set",
        "gallery import g {}",
    ],
)
def test_a_rerun_of_the_command_sends_only_what_is_missing(api, context, in_parts, tmp_path, command):
    add_version(context)
    api.put("/v1/galleries/g")
    done(context, api.post("/v1/domains?name=a&train=false", content=zipped(person_folders(4, shots=1))))
    arguments = [*command.format(write_folder(person_folders(), tmp_path)).split(), "--json"]

    assert "go on where it stopped" in str(CliRunner().invoke(app, arguments).exception)
    assert "67% of 71,680 bytes" in CliRunner().invoke(app, ["transfers"]).stdout
    job = work(context, get_job(context, json.loads(CliRunner().invoke(app, arguments).stdout)["id"]))
    assert in_parts == [0, 1, 2, 3, 3, 4]
    assert (
        job.result.get("enrolled") or api.get(f"/v1/domains/{job.domain}").json()["report"]["images"]
    ) == 40


def test_the_client_retries_a_part_and_sends_none_in_vain(in_parts, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "FOR_A_PART", FOR_A_PART)
    monkeypatch.setattr("reidloop.connection.sleep", lambda _: None)
    site = write_folder(person_folders(), tmp_path)
    with Client() as client:
        with pytest.raises(ApiError, match="no layout"):
            client.upload(site, "a", layout="none")
        assert in_parts == []
        first, second = (client.upload(site, "a", idempotency_key="once") for _ in range(2))
        assert (first["id"], in_parts) == (second["id"], [0, 1, 2, 3, 3, 4])
        assert list(client.transfers()) == []
        (site / "p0" / "up").symlink_to(site)
        with pytest.raises(ReidloopError, match="leads back"):
            client.upload(site, "b")


def test_an_upload_or_an_update_with_the_same_key_starts_one_job(api, context):
    def send(path, key, content=ARCHIVE, **headers):
        return api.post(path, content=content, headers={"Idempotency-Key": key, **headers})

    for path, key in (("/v1/domains?name=a", "first"), ("/v1/domains/a/updates?fresh=false", "second")):
        first, again = send(path, key), send(path, key)
        assert (again.status_code, again.headers["location"]) == (202, first.headers["location"])
        assert code(send(path, key, ARCHIVE[:-1])) == code(send(f"{path}&train=false", key))
        assert code(send(path, key, b"")) == "idempotency_key_reused"
    assert len(api.get("/v1/jobs").json()["items"]) == len(stored_keys(context)) == 2

    other = api.post("/v1/keys", json={"name": "k", "role": "trainer"}).json()["key"]
    assert code(send("/v1/domains?name=a", "first", Authorization=f"Bearer {other}")) == "domain_exists"


@both_modes
def test_a_repeat_that_overlaps_the_first_request_starts_no_job(context):
    def overlapping(start):
        inner = []

        def body():
            yield ARCHIVE[:100]
            inner.append(start(iter([ARCHIVE])))
            yield ARCHIVE[100:]

        assert start(body()).id == inner[0].id

    overlapping(lambda body: create_domain(context, NewDomainOptions(name="a"), body, caller_key(1, "x")).job)
    overlapping(lambda body: update_domain(context, "a", UpdateOptions(), body, caller_key(1, "y")))
    with context.db.read() as session:
        assert set(session.scalars(select(Upload.archive_key))) == stored_keys(context)
    assert len(stored_keys(context)) == 2
