"""Downloads, from a stand-in for the model hub on this machine."""

import os
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import certifi
import pytest
from huggingface_hub import close_session, constants, hf_hub_download
from huggingface_hub.utils import _http

from reidloop_engine.errors import HubOutageError, WeightsError
from reidloop_engine.networks.hub import download

REVISION, CONTENT = "a" * 40, b"the weights"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        self.send_response(self.server.statuses.get(self.command, 200))
        for name, value in {"X-Repo-Commit": REVISION, "ETag": '"b"', "Content-Length": len(CONTENT)}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)

    def log_message(self, *_):
        pass


def certificate(path):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1"
    names = f"-subj /CN={path.name} -addext subjectAltName=IP:127.0.0.1"
    files = ["-out", path, "-keyout", f"{path}.key"]
    subprocess.run([*request.split(), *names.split(), *files], check=True, capture_output=True)
    return str(path)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Its certificate stands for one of a public authority, and SSL_CERT_FILE names a private one."""
    server, tls = HTTPServer(("127.0.0.1", 0), Hub), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.statuses, server.requests, public = {}, [], certificate(tmp_path / "public")
    tls.load_cert_chain(public, f"{public}.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    url = f"https://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(_http, "time", SimpleNamespace(**vars(time) | {"sleep": lambda _: None}))
    monkeypatch.setattr(certifi, "where", lambda: public)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: SimpleNamespace(openssl_cafile="none"))
    monkeypatch.setenv("SSL_CERT_FILE", certificate(tmp_path / "private"))
    close_session()
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()
    close_session()


def fetch():
    return download("some/model", "model.safetensors", REVISION, "Supply it.").read_bytes()


def test_a_private_authority_does_not_replace_the_public_ones(hub):
    private = os.environ["SSL_CERT_FILE"]
    with pytest.raises(FileNotFoundError):  # the hub's client on its own
        hf_hub_download("some/model", "model.safetensors")
    assert fetch() == fetch() == CONTENT
    assert hub.requests == [f"/some/model/resolve/{REVISION}/model.safetensors"] * 2  # one HEAD, one GET
    assert os.environ["SSL_CERT_FILE"] == private


@pytest.mark.parametrize("statuses", [{"HEAD": 503}, {"HEAD": 429}, {"GET": 500}], ids=str)
def test_a_passing_fault_is_an_outage_and_the_next_try_succeeds(hub, statuses):
    hub.statuses = statuses
    with pytest.raises(HubOutageError, match=r"some/model could not be downloaded .*Supply it"):
        fetch()
    hub.statuses = {}
    assert fetch() == CONTENT


def test_a_hub_that_drops_its_connections_is_an_outage(hub, monkeypatch):
    monkeypatch.setattr(Hub, "do_HEAD", lambda _: None)
    with pytest.raises(HubOutageError):
        fetch()


@pytest.mark.parametrize("cause", ["404", "403", "CERTIFICATE_VERIFY_FAILED", "offline mode"])
def test_a_lasting_fault_is_named_and_is_no_outage(hub, monkeypatch, cause):
    if cause.isdigit():
        hub.statuses = {"HEAD": int(cause)}
    elif cause == "offline mode":
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    else:
        monkeypatch.setattr(certifi, "where", lambda: "none")
    with pytest.raises(WeightsError, match=cause) as refusal:
        fetch()
    assert not isinstance(refusal.value, HubOutageError)
