"""A device keeps its copy of the live model current."""

import base64
import hashlib
import json

import httpx
import numpy as np
import pytest
import yaml
from sqlalchemy import update

from reidloop import ApiError, Client, ReidloopError
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.images import decode, resized
from reidloop_engine.onnx.session import onnxruntime
from reidloop_services.models import export
from reidloop_services.models.tables import Score
from reidloop_services.updates.promotion import promote
from tests.api.test_access import DEVICE, entries, new_key, using
from tests.support.commands import run
from tests.support.deployment import KEY
from tests.support.jobs import work
from tests.support.learning import RECIPE, add_version, footage, go_live, start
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


def test_a_new_score_makes_no_device_download_its_weights_again(api, serve, context, tmp_path, monkeypatch):
    go_live(context, start(context, "a", footage("a", range(25))))
    path = tmp_path / "model.onnx"
    with Client(str(api.base_url), KEY) as client:
        held = {"If-None-Match": f'"{client.pull_model(path, input="nchw")["sha256"]}"'}
        with context.db.write() as session:
            session.execute(update(Score).values(map=12.5))
        with monkeypatch.context() as patch:
            patch.delattr(export, "write_export")
            assert not client.pull_model(path, input="nchw")["changed"]
            elsewhere = serve(context).get(LIVE, headers=held)
        assert (elsewhere.status_code, elsewhere.headers["etag"]) == (304, held["If-None-Match"])

        by_number = api.get(LIVE.replace("current", "1"), headers=held)
        card = (
            onnxruntime.InferenceSession(by_number.content).get_modelmeta().custom_metadata_map["model_card"]
        )
        assert json.loads(card)["metrics"]["a"]["map"] == 12.5
        assert client.pull_model(path, input="nchw", precision="int8")["changed"]
        assert client.pull_model(path)["changed"]


@embedded_only
@pytest.mark.parametrize("most_blur", [0, 1])
def test_an_export_in_8_bits_warns_if_they_blur_the_model(
    api, context, tmp_path, monkeypatch, caplog, most_blur
):
    add_version(context)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("reidloop_engine.onnx.session.MOST_BLUR", most_blur)
    admin = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
    run("export", "--format", "onnx", "--precision", "int8", environment=admin)
    file, photo = tmp_path / "reidloop-v1-int8.onnx", GeneratedSite(0).photo(0)
    session = onnxruntime.InferenceSession(file)
    (vector,) = session.run(None, {"images": np.asarray(decode(photo))[None]})[0]
    assert vector @ api.post("/v1/embeddings", files={"images": photo}).json()["embeddings"][0] > 0.99
    assert file.stat().st_size < len(api.get("/v1/models/1/export?format=onnx").content) / 3
    warning = session.get_modelmeta().custom_metadata_map.get("warning")
    assert (warning == export.BLURRED) == (export.BLURRED in caplog.messages) == (most_blur == 0)

    assert not run("models", "pull", file, "--precision", "int8", "--json", environment=admin)["changed"]
    for refused in ("precision=int8", "format=deepstream&precision=int8", "format=onnx&precision=int4"):
        assert api.get(f"/v1/models/1/export?{refused}").status_code == 422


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
