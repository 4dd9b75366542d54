"""What one request may cost."""

import threading

import pytest

from reidloop_api import limits
from reidloop_engine.data import images
from tests.support.deployment import configured
from tests.support.files import picture
from tests.support.learning import add_version
from tests.support.modes import embedded_only
from tests.support.servers import wait_for
from tests.support.stalls import begin_request, flat_png, status_of

pytestmark = embedded_only
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def decoded(monkeypatch):
    seen, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda data: (seen.append(data), decode(data))[1])
    return seen


def test_too_many_pixels_are_refused_before_any_is_decoded(api, decoded):
    for path, field in (
        ("embeddings", "images"),
        ("galleries/g/items", "images"),
        ("galleries/g/search", "image"),
    ):
        response = api.post(f"/v1/{path}", files=[(field, flat_png(5000))] * 25)
        assert (response.status_code, response.json()["code"]) == (413, "too_many_pixels")
        assert "625,000,000 pixels" in response.json()["detail"]
    assert decoded == []


def test_work_stops_when_its_client_leaves_and_search_has_decoders_of_its_own(serve, context, monkeypatch):
    add_version(context)
    api = serve(configured(context, serving_runtime="torch"))
    api.put("/v1/galleries/g")
    held, decode, slow, go = [], images.decode, flat_png(64), threading.Event()

    def decode_slowly(data):
        if data == slow:
            held.append(data)
            go.wait(60)
        return decode(data)

    def outcomes():
        return [entry["outcome"] for entry in api.get("/v1/audit?action=embed").json()["items"]]

    monkeypatch.setattr(images, "decode", decode_slowly)
    request = {"files": [("images", slow)] * 100, "sent": None}
    clients = [begin_request(api.base_url, "POST", "/v1/embeddings", **request) for _ in range(5)]
    try:
        wait_for(lambda: len(held) == 2, "decoding to begin")
        for client in clients:
            client.close()
        assert api.post("/v1/galleries/g/search", files={"image": picture()}).is_success
    finally:
        go.set()
    wait_for(lambda: len(outcomes()) == len(clients), "the requests to end")
    assert "ok" not in outcomes()
    assert len(held) < 10


def test_large_json_is_refused_unparsed_and_errors_stay_short(api):
    declared = begin_request(api.base_url, "POST", "/v1/erasures", content=bytes(3 * 2**20), headers=JSON)
    assert status_of(declared) == 413
    lists = b'{"gallery":"g","item_ids":[' + b"[]," * 100_000 + b"[]]}"
    for content, unit in ((lists, "values"), (iter([b" " * 2**20] * 3), "bytes")):
        response = api.post("/v1/erasures", content=content, headers=JSON)
        assert (response.status_code, unit in response.json()["detail"]) == (413, True)

    for unknown in ({f"key{number}": 0 for number in range(5000)}, {"k" * 2**20: 0}):
        response = api.post("/v1/erasures", json=unknown)
        assert (response.status_code, len(response.content) < 1000) == (422, True)
    assert len(api.get(f"/v1/galleries/{'g' * 30_000}").content) < 4000


def test_large_bodies_share_a_bounded_memory_which_never_shuts_out_a_search(api, monkeypatch):
    monkeypatch.setattr(limits, "SHARED_BYTES", 3 * 2**19)
    api.put("/v1/galleries/g")
    large = bytes(2 * 2**20)
    form = b'--b\r\nContent-Disposition: form-data; name="images"; filename="a"\r\n\r\n' + large
    unfinished = {"headers": {"Content-Type": "multipart/form-data; boundary=b"}, "content": form * 2}

    def code(path, field, image):
        return api.post(f"/v1/{path}", files={field: image}).json()["code"]

    with begin_request(api.base_url, "POST", "/v1/embeddings", sent=form, **unfinished):
        wait_for(lambda: api.app.state.bodies._shared[False] >= 2**20, "the body to arrive")
        assert code("embeddings", "images", large) == "busy"
        assert (
            code("embeddings", "images", picture())
            == code("galleries/g/search", "image", large)
            == "no_model"
        )
    wait_for(lambda: code("embeddings", "images", large) == "no_model", "the memory to be given back")
