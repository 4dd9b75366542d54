"""Keys, bodies and errors, as any HTTP client meets them."""

import socket

import pytest

from reidloop_engine.recipes.named import named_recipe
from tests.support.deployment import KEY
from tests.support.files import person_folders, picture, tarred, zipped
from tests.support.modes import MODES
from tests.support.servers import wait_for

ARCHIVE = zipped(person_folders())


def problem(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert document["status"] == status
    return document["code"], document["detail"]


def begin_upload(service, key, path="/v1/domains?name=a"):
    connection = socket.create_connection(("127.0.0.1", service.port), timeout=30)
    head = (
        f"POST {path} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {key}\r\nContent-Length: 999999999\r\n"
    )
    connection.sendall(f"{head}Content-Type: multipart/form-data; boundary=b\r\n\r\n".encode())
    return connection


@pytest.mark.parametrize(
    ("key", "path", "status"),
    [
        ("wrong", "/v1/domains?name=a", b"401"),
        ("wrong", "/v1/embeddings", b"401"),
        (KEY, "/v1/domains?name=a&recipe=none", b"422"),
        (KEY, "/v1/embeddings", b"413"),
    ],
)
def test_a_refusal_comes_before_the_body_is_sent(service, key, path, status):
    with begin_upload(service, key, path) as connection:
        assert connection.recv(12).split()[1] == status


def test_a_role_is_refused_before_the_body_is_sent(service):
    with begin_upload(
        service, service.client.create_key("a", "read-only")["key"], "/v1/embeddings"
    ) as connection:
        assert connection.recv(12).split()[1] == b"403"


@pytest.mark.parametrize("service", MODES, indirect=True)
def test_a_broken_off_upload_leaves_nothing(service):
    with begin_upload(service, KEY) as connection:
        connection.sendall(b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + bytes(2**20))
        if not service.is_cluster:
            wait_for(service.objects, "the upload to stream into the store")
    wait_for(lambda: not service.objects(), "the partial upload to go")
    assert list(service.client.domains()) == []


@pytest.mark.parametrize("service", MODES, indirect=True)
def test_an_archive_arrives_whole_in_any_wrapping(service):
    bodies = {
        "raw": {"content": ARCHIVE},
        "as curl sends it": {
            "content": ARCHIVE,
            "headers": {"Content-Type": "application/x-www-form-urlencoded"},
        },
        "chunked": {"content": iter([ARCHIVE[:1], b"", ARCHIVE[1:]])},
        "Zürich <b> 100%?": {"files": {"file": ("site.tgz", tarred(person_folders(), "w:gz"))}},
    }
    jobs = []
    for name, body in bodies.items():
        response = service.http.post("/v1/domains", params={"name": name, "train": "false"}, **body)
        assert (response.status_code, response.json()["domain"]["name"]) == (202, name)
        jobs.append(service.http.get(response.headers["location"]).json())
    for job in jobs:
        assert service.client.domain(service.succeed(job)["domain"])["report"]["images"] == 40

    first = service.http.get("/v1/domains", params={"limit": 3}).json()
    rest = service.http.get("/v1/domains", params={"limit": 3, "cursor": first["next"]}).json()
    assert ([one["name"] for one in first["items"] + rest["items"]], rest["next"]) == (list(bodies), None)


def test_a_bad_upload_fails_at_once_and_frees_its_name(service):
    for content, cause, stage, attempts in (
        (ARCHIVE[:-50], "broken", "unpack", [1, 0]),
        (zipped(person_folders(2)), "the minimum is 4", "ingest", [1, 1]),
    ):
        job = service.finish(service.http.post("/v1/domains?name=a", content=content).json()["job"])
        assert (job["state"], job["error"]["stage"]) == ("failed", stage)
        assert cause in job["error"]["detail"]
        assert cause in service.client.domain("a")["report"]["errors"][0]
        assert [one["attempt"] for one in job["stages"]] == [*attempts, 0, 0, 0, 0, 0, 0]

    service.succeed(service.http.post("/v1/domains?name=a&train=false", content=ARCHIVE).json()["job"])
    (kept,) = service.objects()
    bad = service.http.post("/v1/domains/a/updates?keep_evaluation_set=false", content=b"junk").json()["job"]
    assert service.finish(bad)["state"] == "failed"
    assert service.client.domain("a")["keep_evaluation_set"]
    assert kept in service.objects()
    assert service.client.domain("a")["report"]["errors"] == []
    assert problem(service.http.post("/v1/domains?name=a", content=ARCHIVE), 409)[0] == "domain_exists"


def test_a_damaged_pretrained_file_fails_the_job_before_any_training(service):
    for name in named_recipe("paper").pretrained_names:
        file = service.context.settings.pretrained_dir / f"{name}.safetensors"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"cut short")
    job = service.finish(service.http.post("/v1/domains?name=a&recipe=paper", content=ARCHIVE).json()["job"])
    assert (job["error"]["code"], job["error"]["stage"]) == ("unusable_weights", "style")
    assert "not valid safetensors" in job["error"]["detail"]


@pytest.mark.parametrize("service", MODES, indirect=True)
def test_mistakes_get_a_problem_document_that_names_them(service):
    image = {"files": {"images": picture()}}
    cut_short = {"content": b"--b\r\n", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}
    cases = [
        ("POST", "/v1/domains", {}, 422, "invalid_request", "name"),
        ("POST", "/v1/domains?name=a", {}, 422, "archive_missing", "zip"),
        ("POST", "/v1/domains?name=a/b", {}, 422, "invalid_name", "slash"),
        ("POST", "/v1/domains?name=a&recipe=best", {}, 422, "invalid_recipe", "paper-small"),
        ("POST", "/v1/domains?name=a&layout=duke", {}, 422, "unknown_layout", "market"),
        ("POST", "/v1/domains?name=a&keep_evaluation=false", {}, 422, "invalid_request", "keep_evaluation"),
        ("POST", "/v1/domains?name=a", {"files": {"upload": ARCHIVE}}, 422, "invalid_multipart", "'upload'"),
        ("POST", "/v1/domains?name=a", cut_short, 422, "invalid_multipart", "ends too early"),
        ("GET", "/v1/domains/%00", {}, 404, "domain_not_found", "list of sites"),
        ("GET", "/v1/jobs/%00", {}, 404, "job_not_found", "list of jobs"),
        ("GET", "/v1/jobs?cursor=9999999999999999999", {}, 422, "invalid_cursor", "next"),
        ("GET", "/v1/models/current", {}, 404, "no_model", "Upload a site"),
        ("GET", f"/v1/models/{2**70}", {}, 422, "invalid_request", "version"),
        ("POST", "/v1/models/3/promote", {}, 404, "model_not_found", "version 3"),
        ("POST", "/v1/embeddings", image, 409, "no_model", "Upload a site"),
        ("POST", "/v1/galleries/none/items", image, 404, "gallery_not_found", "create it"),
        (
            "PUT",
            "/v1/galleries/g",
            {"json": {"retention_days": -1}},
            422,
            "invalid_request",
            "retention_days",
        ),
        ("GET", "/v1/nothing", {}, 404, "not_found", "/docs"),
    ]
    for method, path, body, status, code, named in cases:
        found_code, detail = problem(service.http.request(method, path, **body), status)
        assert (found_code, named in detail) == (code, True), (path, detail)
    assert (service.objects(), list(service.client.jobs())) == (set(), [])
