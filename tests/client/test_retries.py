"""As many tries as the manual says."""

import httpx
import pytest

from reidloop import Client, ReidloopError, uploads
from tests.client.replies import BROKEN, refusal


@pytest.mark.parametrize(
    ("failure", "tries"),
    [(refusal(503, 1), 4), (refusal(429, 30), 4), (refusal(429, 31), 1), (refusal(503), 1), (BROKEN, 1)],
)
def test_a_request_is_repeated_three_times_and_only_when_the_service_asks(scripted, failure, tries):
    requests = scripted(failure)
    with pytest.raises(ReidloopError):
        Client().enrol("g", b"photo")
    assert len(requests) == tries
    assert all(b"photo" in request.content for request in requests)


@pytest.mark.parametrize(
    ("failure", "tries"),
    [(refusal(503, 1), 6), (refusal(429, 60), 6), (httpx.Response(502), 6), (BROKEN, 6), (refusal(422), 1)],
)
def test_a_part_is_tried_five_more_times(scripted, failure, tries, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "LARGE_BYTES", 1)
    (tmp_path / "site.zip").write_bytes(b"zip")
    transfer = httpx.Response(200, json={"id": "t", "missing": [0], "received_bytes": 0, "bytes": 3})
    missing = httpx.Response(409, headers=refusal(409).headers, json={"code": "parts_missing", "detail": ""})
    requests = scripted(transfer, missing, transfer, failure)
    with pytest.raises(ReidloopError):
        Client().upload(tmp_path / "site.zip", "a")
    assert [request.content for request in requests if request.method == "PUT"] == [b"zip"] * tries


def test_a_streamed_archive_is_sent_once(scripted, tmp_path):
    (tmp_path / "site.zip").write_bytes(b"zip")
    requests = scripted(refusal(503, 1))
    with pytest.raises(ReidloopError, match="Not now"):
        Client().upload(tmp_path / "site.zip", "a")
    assert len(requests) == 1
