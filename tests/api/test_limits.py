"""The limits on requests."""

import time
import tracemalloc
from contextlib import contextmanager

from tests.support.deployment import configured, stored_keys
from tests.support.files import picture
from tests.support.learning import add_version
from tests.support.modes import embedded_only

MIB = 2**20
pytestmark = embedded_only


@contextmanager
def capped(mebibytes=32, cpu_seconds=5):
    """For the client and the server together, which share this process."""
    began = time.process_time()
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < mebibytes * MIB
    finally:
        tracemalloc.stop()
    assert time.process_time() - began < cpu_seconds


def test_each_limit_refuses_within_a_cap_on_memory_and_time(context, serve):
    weights = add_version(context)
    api = serve(configured(context, max_upload_bytes=64 * MIB))
    api.put("/v1/galleries/g")
    part, image = {"size": 64 * MIB, "sha256": "0" * 64}, picture()
    cases = [
        ("/v1/domains?name=a", {"content": (bytes(MIB) for _ in range(65))}, 413, "67,108,864 bytes"),
        ("/v1/transfers", {"json": {"domain": "a", "parts": [part] * 2}}, 413, "67,108,864 bytes"),
        ("/v1/transfers", {"json": {"domain": "a", "parts": [part | {"size": 65 * MIB}]}}, 422, "67108864"),
        ("/v1/transfers", {"json": {"domain": "a", "parts": [part] * 10_001}}, 422, "10000"),
        ("/v1/galleries/g/search", {"files": {"image": image}, "data": {"k": 1001}}, 422, "1000"),
        ("/v1/embeddings", {"files": [("images", image)] * 257}, 422, "256 images"),
    ]
    for path, request, status, named in cases:
        with capped():
            response = api.post(path, **request)
        assert (response.status_code, named in response.json()["detail"]) == (status, True), response.text
    assert stored_keys(context) == {weights}


def test_a_key_past_its_rate_waits_and_holds_up_no_other(context, serve, monkeypatch):
    api = serve(configured(context, requests_per_minute=3))
    key = api.post("/v1/keys", json={"name": "busy", "role": "search"}).json()["key"]

    def ask():
        return api.get("/v1/models", headers={"Authorization": f"Bearer {key}"})

    link = api.post("/v1/sign-in-links", headers={"Authorization": f"Bearer {key}"}).json()["path"]
    assert api.get(link, follow_redirects=True).status_code == ask().status_code == 200
    page = api.get("/ui/models")
    assert (page.status_code, "retry-after" in page.headers) == (429, True)
    with capped():
        refused = ask()
    assert (refused.status_code, refused.json()["code"]) == (429, "rate_limited")
    assert api.get("/v1/models").status_code == api.get("/healthz").status_code == 200

    wait, clock = int(refused.headers["retry-after"]), time.time
    assert 0 < wait <= 60
    monkeypatch.setattr(time, "time", lambda: clock() + wait)
    assert ask().status_code == 200


def test_a_rate_of_zero_is_no_limit(context, serve):
    assert serve(configured(context, requests_per_minute=0)).get("/v1/models").status_code == 200
