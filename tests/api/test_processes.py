"""What an API process does by itself: letting go of removed vectors, and meeting a dead server."""

from dataclasses import replace
from datetime import timedelta

import pytest

from reidloop_services.galleries.index import cache
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import put_gallery
from reidloop_services.privacy.erase_stage import SILENT_PROCESS
from reidloop_services.privacy.erasure import delete_gallery, erase
from reidloop_services.privacy.schemas import ErasureRequest
from tests.support.deployment import open_context
from tests.support.files import picture
from tests.support.jobs import work
from tests.support.learning import add_version
from tests.support.modes import both_modes
from tests.support.servers import free_port


@both_modes
def test_an_idle_process_drops_the_vectors_that_another_erased_or_deleted(api, serve, context):
    add_version(context)
    idle = serve(context)
    for name in ("erased-from", "deleted", "untouched"):
        api.put(f"/v1/galleries/{name}")
        api.post(f"/v1/galleries/{name}/items", files={"images": picture()}, data={"person_id": "7"})
        idle.post(f"/v1/galleries/{name}/search", files={"image": picture()})
    cached = idle.app.state.searcher.indexes.replicas
    *_, untouched = cached
    assert len(cached) == 3

    api.delete("/v1/galleries/deleted")
    receipt = work(context, erase(context, ErasureRequest(gallery="erased-from", person_id="7"))).result
    assert [*cached] == [untouched], "by the time of the receipt"
    assert SILENT_PROCESS not in receipt["not_removed"]


def test_a_receipt_says_that_a_process_did_not_answer(context, monkeypatch):
    monkeypatch.setattr(cache, "PATIENCE", timedelta(seconds=0.3))
    frozen, notes = cache.Attendance(context), []
    for act in (lambda: frozen.answer_after(lambda: None), frozen.leave):
        act()
        put_gallery(context, "g", GalleryOptions())
        notes.append(work(context, delete_gallery(context, "g")).result["not_removed"])
    assert [SILENT_PROCESS in one for one in notes] == [True, False]


@pytest.mark.parametrize("_idle_environment", ["cluster"], indirect=True)
def test_a_dead_server_gives_503_and_no_unlogged_disclosure(serve, context, _idle_environment):
    nowhere = f"127.0.0.1:{free_port()}"
    dead = open_context(
        _idle_environment
        | {"REIDLOOP_DATABASE_URL": f"postgresql://a@{nowhere}/a", "REIDLOOP_S3_ENDPOINT": nowhere}
    )
    no_database, no_store = serve(replace(context, db=dead.db)), serve(replace(context, store=dead.store))
    for response, server in (
        (no_database.get("/v1/jobs"), "database"),
        (no_database.put("/v1/galleries/g"), "database"),
        (no_database.get("/v1/audit/export"), "database"),
        (no_database.get("/v1/jobs", headers={"Authorization": "Bearer a-stored-key"}), "database"),
        (no_store.get("/v1/inventory"), "object store"),
    ):
        assert (response.status_code, response.json()["code"]) == (503, "unavailable")
        assert server in response.json()["detail"]
