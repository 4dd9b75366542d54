"""Enrolling, searching and exporting by vector, items that are tracks, and relabelling."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from reidloop import ApiError, Client
from reidloop_engine.search import track_vector, unit_rows
from reidloop_services.core.objects import empty_trash
from reidloop_services.jobs.service import get_job
from reidloop_services.updates.promotion import promote
from tests.support.commands import run
from tests.support.deployment import KEY, configured
from tests.support.files import picture
from tests.support.jobs import work
from tests.support.learning import RECIPE, add_mirrored_child, add_version
from tests.support.modes import both_modes, embedded_only
from tests.support.traces import traces

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
VECTORS = unit_rows(np.random.default_rng(0).normal(size=(40, RECIPE.network.dimension)).astype("f"))
NOTE = {"z": "clip-of-Ann.mp4", "a": [1, 2.5, None, {"é\u0000": True}], "frame": 2**70}


@pytest.fixture
def api(context, serve):
    add_version(context)
    api = serve(configured(context, serving_runtime="torch"))
    api.put("/v1/galleries/g")
    return api


@pytest.fixture
def client(api):
    with Client(str(api.base_url), KEY) as client:
        yield client


def best(result):
    return result["matches"][0]["item_id"], round(result["matches"][0]["score"], 4)


@both_modes
def test_vectors_are_enrolled_found_mapped_forward_exported_and_erased(api, client, context):
    track = {"person_id": "Ann", "camera": 3, "track_id": 7, "metadata": NOTE}
    times = {"captured_at": "2026-03-01T14:00+02:00", "captured_until": "2026-03-01T12:00:09"}
    body = {"model_version": 1, "items": [{"vector": (5 * VECTORS[0]).tolist(), **track, **times}]}
    reply = api.post("/v1/galleries/g/vectors", json=body)
    assert reply.status_code == 201
    (first,) = (one["id"] for one in reply.json()["items"])
    many = [{"vector": one, "captured_at": NOON, "metadata": NOTE | {"z": 0}} for one in VECTORS[1:30]]
    ids = [one["id"] for one in client.enrol_vectors("g", many, model_version=1, idempotency_key="k")]
    assert [one["id"] for one in client.enrol_vectors("g", many, model_version=1, idempotency_key="k")] == ids
    with pytest.raises(ApiError, match="other content"):
        client.enrol_vectors("g", many[::-1], model_version=1, idempotency_key="k")

    form = {"vector": json.dumps(VECTORS[0].tolist()), "model_version": 1, "k": 1}
    (match,) = api.post("/v1/galleries/g/search", data=form).json()["matches"]
    assert (match["item_id"], match["camera"], match["track_id"], match["is_match"]) == (
        first,
        "3",
        "7",
        True,
    )
    assert (match["captured_at"], match["captured_until"]) == ("2026-03-01T12:00:00Z", "2026-03-01T12:00:09Z")
    assert json.dumps(match["metadata"]) == json.dumps(NOTE)
    copied = client.item("g", ids[4])
    assert (copied["captured_at"], copied["metadata"]) == ("2026-03-01T12:00:00Z", NOTE | {"z": 0})
    assert best(client.search("g", item_id=ids[4])) == (ids[4], 1)

    add_mirrored_child(context, 2)
    work(context, promote(context, 2))
    (stale,) = client.enrol_vectors("g", [{"vector": VECTORS[30]}], model_version=1)
    exported = [*client.vectors("g")]
    assert [(one["id"], one["model_version"]) for one in exported] == [
        (one, 2) for one in (first, *ids, stale["id"])
    ]
    mapped = np.array([one["vector"] for one in exported])
    assert np.allclose(np.abs(mapped), np.abs(VECTORS[:31]), atol=1e-6)
    assert not np.allclose(mapped, VECTORS[:31], atol=0.01)
    assert api.get("/v1/galleries/g/vectors?camera=3").json()["items"] == exported[:1]
    for query in (
        {"vector": VECTORS[30], "model_version": 1},
        {"vector": mapped[30].tolist(), "model_version": 2},
        {"item_id": stale["id"]},
    ):
        result = client.search("g", **query)
        assert (result["model_version"], best(result)) == (2, (stale["id"], 1))
    assert next(client.audit(action="search"))["target"] == str(stale["id"])

    assert traces(context, b"clip-of-Ann")
    work(context, get_job(context, client.erase("Ann", gallery="g")["id"]))
    assert not traces(context, b"clip-of-Ann")


@embedded_only
def test_what_cannot_be_used_is_refused_by_name_and_nothing_is_enrolled(api, client, context):
    add_version(context, 2)  # of another lineage
    good, size = {"vector": VECTORS[0].tolist()}, VECTORS.shape[1]
    client.put_gallery("other")
    (elsewhere,) = client.enrol_vectors("other", [good], model_version=1)

    def refused(reply, status=422):
        assert reply.status_code == status, reply.text
        return reply.json()["code"], reply.json()["detail"]

    def enrol(item, version=1):
        body = json.dumps({"model_version": version, "items": [good, good | item]})
        return refused(api.post("/v1/galleries/g/vectors", content=body))

    def search(status=422, **form):
        return refused(api.post("/v1/galleries/g/search", data=form), status)[0]

    for vector, code in [
        ([1.0] * (size - 1), "wrong_vector_length"),
        ([], "wrong_vector_length"),
        ([float("nan")] * size, "vector_not_finite"),
        ([1e300] + [0] * (size - 1), "vector_not_finite"),
        ([0] * size, "zero_vector"),
        ("no base64", "invalid_vector"),
    ]:
        found, detail = enrol({"vector": vector})
        assert (found, detail.split()[0]) == (code, "items.1.vector")
        assert search(vector=json.dumps(vector), model_version=1) == code
    for version, code in ((2, "version_not_mapped"), (9, "unknown_model_version")):
        assert (
            enrol({}, version)[0] == search(vector=json.dumps(good["vector"]), model_version=version) == code
        )
    for item, code in [
        ({"metadata": {"a": "x" * 2048}}, "invalid_metadata"),
        ({"metadata": {"a": float("inf")}}, "invalid_metadata"),
        ({"metadata": {"a": json.loads("[" * 8 + "]" * 8)}}, "invalid_metadata"),
        ({"captured_until": "2026-03-01"}, "invalid_times"),
        ({"track_id": "a\n"}, "invalid_id"),
        ({"person": "Ann"}, "invalid_request"),
        ({"vector": ["1"] * size}, "invalid_request"),
    ]:
        found, detail = enrol(item)
        assert (found, "items.1" in detail) == (code, True)
    too_many = {"model_version": 1, "items": [{"vector": ""}] * 10_001}
    assert "at most 10000" in refused(api.post("/v1/galleries/g/vectors", json=too_many))[1]
    refused(api.post("/v1/galleries/g/vectors", content=b"," * 5_000_001), 413)
    assert {search(k=1), search(vector="[1]"), search(item_id=1, vector="[1]")} == {"invalid_request"}
    assert search(404, item_id=elsewhere["id"]) == "item_not_found"
    assert client.gallery("g")["item_count"] == 0


@embedded_only
def test_a_track_is_one_item_that_a_new_version_embeds_whole(api, client, context):
    client.put_gallery("g", keep_images=True)
    images = [picture(seed) for seed in range(4)]
    form = {
        "track_id": ["t", "t", "", "t"],
        "person_id": ["", "Ann", "Bea", ""],
        "captured_at": [(NOON + timedelta(seconds=one)).isoformat() for one in (2, 0, 50, 4)],
        "metadata": json.dumps(NOTE),
    }
    files = [("images", one) for one in images]
    track, single = api.post("/v1/galleries/g/items", files=files, data=form).json()["items"]
    assert (track["person_id"], track["track_id"], track["metadata"]) == ("Ann", "t", NOTE)
    assert (track["captured_at"], track["captured_until"]) == ("2026-03-01T12:00:00Z", "2026-03-01T12:00:04Z")
    assert (single["track_id"], single["captured_until"]) == (None, None)
    assert client.item_image("g", track["id"]) == images[1]
    two_people = api.post("/v1/galleries/g/items", files=files, data=form | {"track_id": "t"})
    assert two_people.json()["code"] == "invalid_track"

    def is_the_mean():
        mean = track_vector(np.array(client.embed([*images[:2], images[3]])["embeddings"]))
        return np.allclose(next(client.vectors("g"))["vector"], mean, atol=1e-5)

    assert is_the_mean()
    add_mirrored_child(context, 2)
    work(context, promote(context, 2))
    assert [one["version"] for one in client.gallery("g")["versions"]] == [2]
    assert is_the_mean()
    assert traces(context, images[3])
    work(context, get_job(context, client.delete_item("g", track["id"])["id"]))
    empty_trash(context)
    assert not traces(context, images[3])


def test_the_command_enrols_relabels_searches_and_exports(api, client, tmp_path):
    def command(*arguments):
        environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
        return run(*arguments, environment=environment)

    lines = [
        {"vector": one.tolist(), "person_id": "Ann", "track_id": "t9", "camera": "c"} for one in VECTORS[:3]
    ]
    (path := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    ids = [one["id"] for one in command("gallery", "enrol-vectors", "g", path, "--model-version=1", "--json")]
    assert len(client.search("g", item_id=ids[0], person_id="Ann")["matches"]) == 3

    changes = ("--person-id=Bea", "--clear=camera", '--metadata={"clip": "[b]a.mp4"}')
    command("gallery", "relabel", "g", *ids[1:], *changes)
    labels = [(one["person_id"], one["camera"], one["track_id"]) for one in client.items("g")]
    assert labels == [("Ann", "c", "t9"), ("Bea", None, "t9"), ("Bea", None, "t9")]
    assert next(client.audit(action="relabel"))["target"] == f"items {ids[1]}-{ids[2]}"
    (path := tmp_path / "query.json").write_text(json.dumps(lines[0]["vector"]))
    found = command("search", "g", "--vector", path, "--model-version=1", "--person-id=Bea", "--json")
    assert sorted(one["item_id"] for one in found["matches"]) == ids[1:]
    assert '{"clip": "[b]a.mp4"}' in command("search", "g", "--item", ids[1])

    with pytest.raises(ApiError, match="holds no item 0"):
        client.relabel("g", [ids[0], 0], person_id="Cy")
    one = f"/v1/galleries/g/items/{ids[0]}"
    assert api.patch(one, json={"captured_until": "2026-03-01"}).json()["code"] == "invalid_times"
    assert api.patch(one, json={"track_id": 5}).json() == client.item("g", ids[0]) | {
        "person_id": "Ann",
        "track_id": "5",
    }

    command("gallery", "export-vectors", "g", "--out", path := tmp_path / "out.jsonl")
    client.put_gallery("copy")
    command("gallery", "enrol-vectors", "copy", path)
    for original, copy in zip(client.vectors("g"), client.vectors("copy"), strict=True):
        assert copy == original | {"id": copy["id"], "vector": pytest.approx(original["vector"], abs=1e-6)}

    client.erase("Bea", gallery="g")  # a backup may hold them as Ann, so the list names the items too
    assert [one["item_ids"] for one in client.erasures() if one["item_ids"]] == [ids[1:]]
