"""Every route, with each server out of reach."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from reidloop_worker.broker import Broker
from tests.support.deployment import open_context
from tests.support.files import picture
from tests.support.learning import add_version
from tests.support.scenes import stand_in_for_detector
from tests.support.servers import free_port

pytestmark = pytest.mark.parametrize("_idle_environment", ["cluster"], indirect=True)

PHOTO, PHOTOS = {"files": {"image": picture()}}, {"files": {"images": picture()}}
ARCHIVE = {"content": b"an archive", "params": {"name": "b"}}
TRANSFER = {"json": {"domain": "a", "parts": [{"size": 1, "sha256": "0" * 64}]}}
REQUESTS = {
    "POST /v1/domains": ARCHIVE,
    "POST /v1/domains/{name}/updates": {"content": b"an archive"},
    "POST /v1/galleries/{name}/imports": {"content": b"an archive"},
    "POST /v1/galleries/{name}/items": PHOTOS,
    "POST /v1/galleries/{name}/search": PHOTO,
    "POST /v1/embeddings": PHOTOS,
    "POST /v1/detections": PHOTO,
    "POST /v1/erasures/candidates": PHOTO | {"data": {"gallery": "a"}},
    "POST /v1/erasures": {"json": {"gallery": "a", "person_id": "7"}},
    "POST /v1/erasures/preview": {"json": {"gallery": "a", "person_id": "7"}},
    "POST /v1/keys": {"json": {"name": "desk", "role": "search"}},
    "POST /v1/models/prune": {"json": {}},
    "POST /v1/transfers": TRANSFER,
}


def statuses(api):
    """By route. What is named `a`, and version 1, exist; deletions come last."""
    paths, values = api.get("/openapi.json").json()["paths"], defaultdict(lambda: 1, name="a")
    routes = [
        f"{method.upper()} {path}" for path in paths if path.startswith("/v1/") for method in paths[path]
    ]

    def call(route):
        method, path = route.format_map(values).split()
        response = api.request(method, path, **REQUESTS.get(route, {}))
        if response.status_code == 503:
            assert response.headers["content-type"] == "application/problem+json"
            assert response.json()["code"] == "unavailable"
        return route, response.status_code

    with ThreadPoolExecutor(8) as pool:  # the store's client takes a second to give up
        found = dict(pool.map(call, [route for route in routes if not route.startswith("DELETE")]))
    return found | dict(map(call, routes - found.keys()))


@pytest.fixture
def dead(api, context, environment, monkeypatch):
    """A context whose servers refuse every connection."""
    stand_in_for_detector(monkeypatch)  # On a busy machine, loading the real one outlasts the client's wait.
    add_version(context)
    api.put("/v1/galleries/a", json={"keep_images": True})
    api.post("/v1/domains?name=a", content=b"an archive").raise_for_status()
    nowhere = f"127.0.0.1:{free_port()}"
    dead = open_context(
        environment
        | {
            "REIDLOOP_DATABASE_URL": f"postgresql://a@{nowhere}/a",
            "REIDLOOP_S3_ENDPOINT": nowhere,
            "REIDLOOP_BROKER_URL": f"redis://{nowhere}",
        }
    )
    return replace(dead, send=Broker(dead.settings).send)


def test_without_the_database_every_route_gives_503(serve, context, dead):
    found = statuses(serve(replace(context, db=dead.db)))
    assert {route: status for route, status in found.items() if status != 503} == {}


def test_without_the_store_and_the_broker_only_routes_that_need_an_object_give_503(serve, context, dead):
    found = statuses(serve(replace(context, store=dead.store, send=dead.send)))
    assert 500 not in found.values()
    for route in ("POST /v1/domains", "POST /v1/embeddings", "GET /v1/models/{version}/export"):
        assert found[route] == 503
    assert found["POST /v1/models/{version}/promote"] == 202, "the sweeper sends its message later"


def test_a_database_that_has_become_a_standby_gives_503(serve, context, environment):
    url = environment["REIDLOOP_DATABASE_URL"] + "?options=-c%20default_transaction_read_only%3Don"
    standby = open_context(environment | {"REIDLOOP_DATABASE_URL": url})
    assert serve(standby).put("/v1/galleries/a").status_code == 503
