"""Exports, the queue's limit, and switches that make no request wait."""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors

from reidloop import ApiError, Client
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.images import decode
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import embed
from reidloop_engine.runtime import Runtime
from reidloop_services.models.serving import ModelServer
from reidloop_services.updates.promotion import promote
from tests.support.deployment import KEY, configured
from tests.support.files import picture, write_folder
from tests.support.jobs import work
from tests.support.learning import add_version
from tests.support.modes import embedded_only
from tests.support.servers import wait_for

pytestmark = embedded_only

WITH_ONNX_RUNTIME_ALONE = """
import json, sys
import numpy as np, onnxruntime
from PIL import Image

session = onnxruntime.InferenceSession("model.onnx")
first, second, larger = (np.asarray(Image.open(f"{name}.jpg").convert("RGB")) for name in range(3))
vectors = [session.run(None, {"images": np.stack(batch)})[0] for batch in ([first, second], [larger])]
assert not {"torch", "reidloop_engine"} & sys.modules.keys()
card = session.get_modelmeta().custom_metadata_map["model_card"]
print(json.dumps([np.concatenate(vectors).tolist(), json.loads(card)]))
"""
PHOTOS = [GeneratedSite(0).photo(0), GeneratedSite(0).photo(1), picture(size=(90, 250))]


def client_of(api):
    return Client(str(api.base_url), KEY)


def test_both_exports_hold_the_card_and_give_the_apis_vectors(serve, context, tmp_path):
    add_version(context)
    with client_of(serve(configured(context, serving_runtime="onnx"))) as client:
        served, card, model = client.embed(PHOTOS)["embeddings"], client.model_card(1), client.model(1)
        client.export(1, tmp_path / "model.onnx", format="onnx")
        weights = client.export(1, tmp_path / "model.safetensors")
        with pytest.raises(ApiError, match="no version 2"):
            client.export(2, tmp_path / "none", format="onnx")
    assert all(card[field] == model[field] for field in ("domains", "metrics", "threshold", "recipe"))
    assert [one["licence"] for one in card["licences"]] == ["MIT", "Apache-2.0", None]
    assert not {"live", "gate"} & card.keys()

    write_folder({f"{number}.jpg": photo for number, photo in enumerate(PHOTOS)}, tmp_path)
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    output = subprocess.check_output(
        [sys.executable, "-c", WITH_ONNX_RUNTIME_ALONE], cwd=tmp_path, env=environment
    )
    vectors, onnx_card = json.loads(output)
    np.testing.assert_allclose(vectors, served, atol=1e-5)
    assert onnx_card == card

    with safetensors.safe_open(weights, "pt") as file:
        assert json.loads(file.metadata()["model_card"]) == card
    runtime = Runtime.detect("float32")
    loaded = runtime.place(Embedder.from_bytes(weights.read_bytes()))
    np.testing.assert_allclose(embed(loaded, map(decode, PHOTOS), runtime), served, atol=1e-4)


def test_the_setting_chooses_the_runtime(serve, context):
    add_version(context)
    exact, onnx, rounded = (
        np.array(
            serve(configured(context, serving_runtime=runtime))
            .post("/v1/embeddings", files={"images": PHOTOS[0]})
            .json()["embeddings"][0]
        )
        for runtime in ("torch", "onnx", "onnx-int8")
    )
    assert np.abs(onnx - exact).max() < 1e-4 < np.abs(rounded - exact).max()
    assert rounded @ exact > 0.99


def test_no_request_loads_a_version_across_a_switch_and_a_rollback(serve, context, monkeypatch):
    add_version(context, 1)
    add_version(context, 2)
    read, loaded = ModelServer._read, []
    monkeypatch.setattr(ModelServer, "_read", lambda *given: (read(*given), loaded.append(given[1]))[0])
    api = serve(context)
    wait_for(lambda: len(loaded) == 2, "both versions to be loaded with no request")
    for number in (2, 1):
        work(context, promote(context, number))
        assert api.post("/v1/embeddings", files={"images": PHOTOS[0]}).json()["model_version"] == number
    assert len(loaded) == 2


def test_a_full_queue_refuses_at_once_and_holds_up_no_other_route(serve, context, monkeypatch):
    limit = 45  # more than the threads that the routes share
    add_version(context)
    api = serve(configured(context, max_queued_requests=limit))
    api.put("/v1/galleries/g")
    key = api.post("/v1/keys", json={"name": "desk", "role": "search"}).json()["key"]
    embed_with_live, waiting, go = ModelServer.embed_with_live, [], threading.Event()

    def held(*given):
        waiting.append(None)
        assert go.wait(60)
        return embed_with_live(*given)

    def send(**options):
        return api.post("/v1/embeddings", files={"images": PHOTOS[0]}, **options)

    monkeypatch.setattr(ModelServer, "embed_with_live", held)
    with ThreadPoolExecutor(limit) as pool, client_of(api) as client:
        try:
            admitted = [pool.submit(send) for _ in range(limit)]
            wait_for(lambda: len(waiting) == limit, "the queue to fill", 30)
            refused = send(headers={"Authorization": f"Bearer {key}"})
            assert (refused.status_code, refused.json()["code"]) == (503, "busy")
            assert refused.headers["Retry-After"] == "1"
            assert client.search("g", PHOTOS[0])["matches"] == []

            waits = []
            monkeypatch.setattr("reidloop.connection.sleep", waits.append)
            with pytest.raises(ApiError, match="REIDLOOP_MAX_QUEUED_REQUESTS"):
                client.embed(PHOTOS[0])
            assert len(waits) == 3
            assert all(1 <= wait <= 2 for wait in waits)

            monkeypatch.setattr(
                "reidloop.connection.sleep", lambda _: (go.set(), [one.result() for one in admitted])
            )
            assert client.embed(PHOTOS[0])["embeddings"] == admitted[0].result().json()["embeddings"]
        finally:
            go.set()
    assert {one.result().status_code for one in admitted} == {200}


def test_a_sender_that_falls_silent_or_fails_gives_its_place_back(serve, context):
    api = serve(configured(context, max_queued_requests=1, silent_client_seconds=1))
    head = (
        f"POST /v1/embeddings HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {KEY}\r\nContent-Length: 99\r\n"
    )
    with socket.create_connection((api.base_url.host, api.base_url.port), timeout=30) as connection:
        connection.sendall(f"{head}Content-Type: multipart/form-data; boundary=b\r\n\r\n".encode())
        assert connection.recv(12).split()[1] == b"408"
    for _ in range(2):
        assert api.post("/v1/embeddings", files={"images": PHOTOS[0]}).json()["code"] == "no_model"
