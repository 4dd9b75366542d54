"""A device keeps its copy of the live model current."""

import base64
import hashlib

import httpx
import numpy as np
import pytest
import yaml

from reidloop import ApiError, Client, ReidloopError
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.images import decode, resized
from reidloop_engine.onnx.session import onnxruntime
from reidloop_services.models import export
from reidloop_services.updates.promotion import promote
from tests.api.test_access import DEVICE, entries, new_key, using
from tests.support.commands import run
from tests.support.jobs import work
from tests.support.learning import RECIPE, add_version
from tests.support.modes import embedded_only

LIVE = "/v1/models/current/export?format=onnx&input=nchw"


def test_a_device_downloads_only_what_has_changed(api, serve, context, tmp_path, monkeypatch):
    key, path = new_key(api, DEVICE), tmp_path / "device" / "model.onnx"
    path.parent.mkdir()
    device = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": key["key"]}

    def pull():
        pulled = run("models", "pull", path, "--input", "nchw", "--json", environment=device)
        assert pulled["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
        return pulled["version"], pulled["changed"]

    with pytest.raises(ApiError, match="No model is live"):
        pull()
    add_version(context, 1)
    add_version(context, 2)
    assert pull() == (1, True)
    with monkeypatch.context() as patch:
        patch.delattr(export, "write_export")  # an unchanged model must cost the service nothing
        assert pull() == (1, False)
    sha256 = hashlib.sha256(path.read_bytes())
    elsewhere = serve(context).get(
        LIVE, headers=using(key) | {"If-None-Match": f'"x", W/"{sha256.hexdigest()}"'}
    )
    assert (elsewhere.status_code, elsewhere.content) == (304, b"")
    assert elsewhere.headers["repr-digest"] == f"sha-256=:{base64.b64encode(sha256.digest()).decode()}:"

    path.write_bytes(path.read_bytes()[:-1])
    assert pull() == (1, True)
    work(context, promote(context, 2))
    assert pull() == (2, True)
    assert [entry["target"] for entry in entries(api, key_id=key["id"], outcome="ok")] == ["1", "1", "2"]
    assert [*path.parent.iterdir()] == [path]


@embedded_only
def test_deepstreams_settings_fit_the_file(api, context, tmp_path, monkeypatch):
    add_version(context)
    monkeypatch.chdir(tmp_path)
    trainer = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": new_key(api, "trainer")["key"]}
    run("export", "--format", "onnx", "--input", "nchw", environment=trainer)
    run("export", "--format", "deepstream", environment=trainer)
    text = (tmp_path / "reidloop-v1-nchw.deepstream.yml").read_text()
    settings = yaml.safe_load(text)["ReID"]
    session = onnxruntime.InferenceSession(settings["onnxFile"])
    assert session.get_modelmeta().custom_metadata_map["deepstream"] == text
    assert session.get_inputs()[0].shape[1:] == settings["inferDims"]
    assert session.get_outputs()[0].shape[1] == settings["reidFeatureSize"]

    photo = GeneratedSite(0).photo(0)
    scaled = settings["netScaleFactor"] * (resized(decode(photo), RECIPE.network) - settings["offsets"])
    (vector,) = session.run(None, {"images": np.float32(scaled).transpose(0, 3, 1, 2)})[0]
    assert vector @ api.post("/v1/embeddings", files={"images": photo}).json()["embeddings"][0] > 0.999
    assert "format onnx" in api.get("/v1/models/1/export?input=nchw").json()["detail"]


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({"Repr-Digest": f"sha-256=:{base64.b64encode(bytes(32)).decode()}:"}, "does not match its checksum"),
        ({}, "no checksum"),
    ],
)
def test_a_download_that_cannot_be_verified_leaves_the_old_file(tmp_path, monkeypatch, headers, message):
    reply = httpx.Response(200, headers=headers | {"Reidloop-Model-Version": "2"}, content=b"damaged")
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lambda *_: reply)
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    with Client("http://service.invalid", "key") as client, pytest.raises(ReidloopError, match=message):
        client.pull_model(path)
    assert [one.read_bytes() for one in tmp_path.iterdir()] == [b"old"]
