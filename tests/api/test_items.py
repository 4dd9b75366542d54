"""Listing, reading and deleting items, and enrolling once."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select, update
from typer.testing import CliRunner

from reidloop import ApiError, Client, ReidloopError
from reidloop.cli.main import app
from reidloop_engine.errors import DataError
from reidloop_services.core.db.base import now
from reidloop_services.core.objects import empty_trash
from reidloop_services.jobs.idempotency import KeyedRequest, expire_keyed_requests
from reidloop_services.jobs.service import get_job
from reidloop_services.models.serving import ModelServer
from reidloop_services.privacy.orphans import referenced_keys
from tests.support.commands import run
from tests.support.deployment import KEY, stored_keys
from tests.support.files import picture, write_folder
from tests.support.jobs import work
from tests.support.learning import add_version
from tests.support.modes import both_modes, embedded_only
from tests.support.traces import traces

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
NAME = "east wing?"
MANIFEST = (
    "path,person_id,Captured At\na.jpg,Ann-Example,2026-03-01\nb.jpg,Bea,2026-03-01T14:00+02:00\nc.jpg,,"
)


@pytest.fixture
def client(api, context, monkeypatch):
    monkeypatch.setattr("reidloop_api.background.INDEX_CHECK_SECONDS", 0.05)
    add_version(context)
    with Client(str(api.base_url), KEY) as client:
        client.put_gallery(NAME, keep_images=True)
        yield client


def finish(context, job):
    return work(context, get_job(context, job["id"]))


def refusal(call):
    with pytest.raises(ApiError) as refused:
        call()
    return refused.value.status, refused.value.code


def body_digests(context):
    with context.db.read() as session:
        return [*filter(None, session.scalars(select(KeyedRequest.body_digest)))]


def folder(root, manifest=MANIFEST):
    files = {f"{name}.jpg": picture(seed) for seed, name in enumerate("abc")}
    return write_folder(files | {"manifest.csv": manifest.encode()}, root)


@both_modes
def test_items_are_listed_read_and_deleted(api, client, context):
    crop = picture(format="PNG")
    (ann,) = client.enrol(NAME, crop, person_id="Ann-Example", camera="gate", captured_at=NOON)
    others = client.enrol(NAME, [picture(1), picture(2)], person_id="Bea")
    client.put_gallery("bare")
    (bare,) = client.enrol("bare", picture(3))

    first = api.get("/v1/galleries/east wing%3F/items?limit=2").json()
    assert (len(first["items"]), first["next"]) == (2, str(others[0]["id"]))
    assert [one["id"] for one in client.items(NAME, person_id="Bea")] == [one["id"] for one in others]
    item = client.item(NAME, ann["id"])
    assert [*client.items(NAME, camera="gate", captured_after=NOON)] == [item] == [item | ann]
    assert not [*client.items(NAME, captured_before=NOON)]

    image = api.get(item["image_url"])
    assert image.content == crop == client.item_image(NAME, ann["id"])
    assert (image.headers["content-type"], image.headers["cache-control"]) == ("image/png", "no-store")
    viewed = next(client.audit(action="view_image"))
    assert (viewed["gallery"], viewed["target"]) == (NAME, str(ann["id"]))
    assert client.item("bare", bare["id"])["image_url"] is None
    assert refusal(lambda: client.item_image("bare", bare["id"])) == (404, "image_not_kept")
    for call in (client.item, client.item_image, client.delete_item):
        assert refusal(lambda call=call: call("bare", ann["id"])) == (404, "item_not_found")

    job = finish(context, client.delete_item(NAME, ann["id"]))
    assert job.result["removed"] == {"items": 1, "vectors": 1, "crops": 1}
    assert client.delete_item(NAME, ann["id"])["id"] == job.id
    assert refusal(lambda: client.item(NAME, ann["id"])) == (404, "item_not_found")
    assert client.gallery(NAME)["item_count"] == 2
    assert not traces(context, "Ann-Example", crop)


@both_modes
def test_a_filter_takes_several_values(api, client, tmp_path):
    seen = [("Ann", "gate"), ("Bea", "lobby"), ("Cy", "gate, north"), ("Ann", "yard"), (None, None)]
    ids = [client.enrol(NAME, picture(), person_id=who, camera=where)[0]["id"] for who, where in seen]
    for filters, kept in [
        ({"camera": ["gate", " lobby", "nowhere"]}, [0, 1]),
        ({"camera": "gate, north"}, [2]),
        ({"camera": ("gate", "lobby"), "person_id": {"Ann", "Cy"}}, [0]),
        ({"person_id": ["Ann", ""]}, [0, 3]),
        ({"camera": ""}, [0, 1, 2, 3, 4]),
    ]:
        found = [match["item_id"] for match in client.search(NAME, picture(), **filters)["matches"]]
        listed = [item["id"] for item in client.items(NAME, **filters)]
        assert sorted(found) == listed == [ids[number] for number in kept], filters

    (tmp_path / "photo").write_bytes(picture())
    address = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
    flags = ("--camera=gate", "--camera=yard", "--json")
    assert len(run("search", NAME, tmp_path / "photo", *flags, environment=address)["matches"]) == 2
    assert len(run("gallery", "items", NAME, *flags, environment=address)) == 2

    assert refusal(lambda: [*client.items(NAME, camera=["gate"] * 101)]) == (422, "invalid_request")
    assert refusal(lambda: client.search(NAME, picture(), camera=["gate", "\0"])) == (422, "invalid_id")
    with pytest.raises(ReidloopError, match="is empty"):
        client.search(NAME, picture(), person_id=[])


@both_modes
def test_an_enrolment_with_a_key_happens_once_and_stays_erased(api, client, context, monkeypatch):
    def enrol(key="for-Ann-Example", person_id="Ann-Example", seed=0):
        return client.enrol(NAME, picture(seed), person_id=person_id, idempotency_key=key)

    embed, rivals = ModelServer.embed, []

    def embed_after_a_rival(*arguments):
        monkeypatch.setattr(ModelServer, "embed", embed)
        rivals.append(enrol())
        return embed(*arguments)

    monkeypatch.setattr(ModelServer, "embed", embed_after_a_rival)
    assert enrol() == rivals[0] == enrol()
    assert refusal(lambda: enrol(person_id="Bea")) == (422, "idempotency_key_reused")
    assert refusal(lambda: enrol(seed=1)) == (422, "idempotency_key_reused")
    assert refusal(lambda: enrol("k" * 256)) == (422, "invalid_idempotency_key")
    with pytest.raises(ReidloopError, match="ASCII"):
        enrol("clé\n")
    assert client.gallery(NAME)["item_count"] == 1

    (digest,) = body_digests(context)
    finish(context, client.erase("Ann-Example", gallery=NAME))
    assert refusal(enrol) == (409, "idempotency_key_spent")
    assert not traces(context, digest, "Ann-Example", picture())

    enrol("another")
    client.delete_gallery(NAME)
    client.put_gallery(NAME)
    assert refusal(lambda: enrol("another")) == (409, "idempotency_key_spent")
    with context.db.write() as session:
        session.execute(update(KeyedRequest).values(created_at=now() - timedelta(hours=24)))
    assert enrol("another") == enrol("another")
    expire_keyed_requests(context)
    with context.db.read() as session:
        assert len(session.scalars(select(KeyedRequest)).all()) == client.gallery(NAME)["item_count"] == 1


@pytest.mark.parametrize("erased_before_it_runs", [False, True])
def test_an_import_with_a_key_happens_once_and_keeps_its_times(
    client, context, tmp_path, erased_before_it_runs
):
    def start():
        return client.import_gallery(NAME, folder(tmp_path / "same"), idempotency_key="k")

    job, other = start(), folder(tmp_path / "other", MANIFEST + "\n")
    assert start()["id"] == job["id"]
    assert (
        refusal(lambda: client.import_gallery(NAME, other, idempotency_key="k"))[1]
        == "idempotency_key_reused"
    )
    assert refusal(lambda: client.enrol(NAME, picture(), idempotency_key="k"))[1] == "idempotency_key_reused"
    if not erased_before_it_runs:
        result = finish(context, job).result
        assert (result["enrolled"], result["rejected"], result["warnings"]) == (3, [], [])
        assert start()["state"] == "succeeded"
    finish(context, client.erase("Ann-Example", gallery=NAME))
    finish(context, job)

    assert refusal(start) == (409, "idempotency_key_spent")
    items = [(one["person_id"], one["captured_at"]) for one in client.items(NAME)]
    assert items == [("Bea", "2026-03-01T12:00:00Z"), (None, None)]
    empty_trash(context)
    assert not body_digests(context)
    assert not traces(context, "Ann-Example", picture())
    assert stored_keys(context) == referenced_keys(context)


@embedded_only
def test_the_command_handles_items_and_an_import_names_a_bad_time(api, client, context, tmp_path):
    def run(*arguments):
        environment = {"REIDLOOP_URL": str(api.base_url), "REIDLOOP_API_KEY": KEY}
        result = CliRunner().invoke(app, [*map(str, arguments)], env=environment, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    bad = folder(tmp_path, MANIFEST + "yesterday")
    job = json.loads(run("gallery", "import", NAME, bad, "--idempotency-key", "one", "--json"))
    with pytest.raises(DataError, match="line 4 has no ISO 8601 time"):
        finish(context, job)

    photos = tmp_path / "a.jpg", tmp_path / "b.jpg"
    for _ in range(2):
        run("gallery", "enrol", NAME, *photos, "--person-id", "[red]Ann", "--idempotency-key", "two")
    assert run("gallery", "items", NAME).count("[red]Ann") == 2
    (match,) = json.loads(run("search", NAME, photos[1], "--by-person", "--rerank", "--json"))["matches"]
    assert match["rerank_score"] > 0
    run("gallery", "item", NAME, match["item_id"], "--image", tmp_path / "saved")
    assert (tmp_path / "saved").read_bytes() == photos[1].read_bytes()
