"""Version 0, from the API and the dashboard down. A tiny network of random weights stands in for it."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.images import decode
from reidloop_engine.drawing.people import drawn_site
from reidloop_engine.evaluation import evaluate
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_engine.search import unit_rows
from reidloop_engine.starter import weights
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.errors import ConflictError
from reidloop_services.core.paging import Paging
from reidloop_services.galleries.enrolment import enrol
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.search import Filters, Searcher
from reidloop_services.galleries.service import get_gallery, put_gallery
from reidloop_services.jobs.service import list_jobs
from reidloop_services.models.schemas import Photo
from reidloop_services.models.service import get_live_model, get_model, list_models
from reidloop_services.models.serving import ModelServer
from reidloop_services.ops.backups.backup import back_up
from reidloop_services.ops.backups.restore import restore
from reidloop_services.ops.doctor import Doctor
from reidloop_services.ops.job_control import cancel_job
from reidloop_services.updates import starter
from reidloop_services.updates.job import Plan
from reidloop_services.updates.promotion import promote
from reidloop_services.updates.pruning import PruneRequest, prune
from reidloop_services.updates.starter import try_starter
from tests.support.deployment import configured, open_context, stored_keys
from tests.support.graphs import TINY_NETWORK, stock_graph
from tests.support.jobs import run, work
from tests.support.learning import add_mirrored_child, go_live, start
from tests.support.modes import both_modes, embedded_only
from tests.support.pages import words

VISITORS = GeneratedSite(7)


@pytest.fixture
def ships(monkeypatch):
    """Chooses the starter's network."""

    def choose(network=TINY_NETWORK):
        torch.manual_seed(0)
        embedder = Embedder(network).eval()
        monkeypatch.setattr(weights, "load_starter", lambda pretrained: embedder)
        monkeypatch.setattr(starter, "CALIBRATION_PEOPLE", 4)
        monkeypatch.setattr(starter, "ensure_graph", stock_graph)

    return choose


def versions(context):
    return [model.version for model in list_models(context, Paging()).items]


def test_the_starter_is_calibrated_more_strictly_than_random_drawn_people_would_have_it(monkeypatch):
    def colours(embedder, images, runtime):
        small = (decode(images.read(row)).resize((2, 4)) for row in range(len(images.labels)))
        vectors = np.array([np.ravel(one) for one in small], np.float32)
        return unit_rows(vectors - vectors.mean(axis=0))

    monkeypatch.setattr(evaluate, "embed_set", colours)
    monkeypatch.setattr(starter, "CALIBRATION_PEOPLE", starter.CROWD)
    site = drawn_site(0, 10)
    lenient = evaluate.calibrate_images(site, colours(None, site, None), ())
    strict = starter.calibrate_starter(None)
    assert [strict.threshold(rate) > lenient.threshold(rate) for rate in (0.1, 0.01)] == [True, True]


@both_modes
def test_processes_that_start_at_once_make_one_version_and_no_job(context, ships, monkeypatch):
    ships()
    stored, all_stored = context.store.put, threading.Barrier(3, timeout=60)
    monkeypatch.setattr(context.store, "put", lambda *arguments: (stored(*arguments), all_stored.wait()))
    with ThreadPoolExecutor(3) as pool:
        for done in [pool.submit(try_starter, context, may_download=True) for _ in range(3)]:
            done.result()
    live = get_live_model(context)
    assert (versions(context), live.parent, live.domains) == ([0], None, [])
    assert live.threshold is not None
    assert len(stored_keys(context)) == 1
    assert list_jobs(context, Paging(), None).items == []


@embedded_only
def test_a_missing_backbone_is_told_everywhere_until_a_try_succeeds(context, api, sign_in, ships, tmp_path):
    (tmp_path / "facebook").mkdir()
    (tmp_path / "facebook/dinov2-small.safetensors").write_text("cut short")
    try_starter(configured(context, pretrained_dir=tmp_path), may_download=True)
    api.put("/v1/galleries/g", json={}).raise_for_status()
    visitor, photo = sign_in(), {"image": VISITORS.photo(1)}

    def told():
        doctor = next(one for one in Doctor(context, lambda: None).examine() if one.check == "live model")
        replies = api.get("/v1/models/current"), api.post("/v1/galleries/g/search", files=photo)
        texts = [doctor.detail, words(visitor.get("/")), *(reply.text for reply in replies)]
        return doctor.state, {"is not valid safetensors" in text for text in texts}

    assert told() == ("warning", {True})
    ships()
    stock_graph(context)
    try_starter(context, may_download=True)
    assert told() == ("ok", {False})


@embedded_only
def test_galleries_follow_a_first_update_of_another_network_and_a_rollback(context, ships):
    ships(NetworkRecipe("timm/resnet18.a1_in1k", 64, 32))  # its vectors are longer than version 1's
    try_starter(context, may_download=True)
    searcher = Searcher(ModelServer(context))
    for name, keeps in (("bare", False), ("kept", True)):
        put_gallery(context, name, GalleryOptions(keep_images=keeps))
        enrol(searcher.models, name, [Entry(Photo("", VISITORS.photo(one)), str(one)) for one in range(3)])

    def found(name):
        result = searcher.search(name, [Photo("", VISITORS.photo(1))], 10, Filters())
        best = result.matches[0]
        return result.model_version, len(result.matches), (best.person_id, round(best.score, 3)) == ("1", 1)

    assert found("bare") == found("kept") == (0, 3, True)
    assert go_live(context, start(context, "a")) == 1
    first = get_model(context, 1)
    assert (first.parent, first.fresh, list(first.mapping)) == (0, True, ["a"])
    before = get_model(context, 0).metrics["a"].map
    assert f"from {before:.1f} to" in first.gate.checks[0].reason
    assert "must beat the starter" in first.gate.checks[0].reason
    assert "gallery without images" in first.gate.checks[-1].reason
    assert (found("kept"), found("bare")[:2]) == ((1, 3, True), (1, 3))
    assert [(one.version, one.mapped) for one in get_gallery(context, "bare").versions] == [(0, True)]

    work(context, promote(context, 0))
    assert found("bare") == found("kept") == (0, 3, True)
    assert {one.version: one.reason for one in prune(context, PruneRequest(keep=0)).kept} == {
        0: "it is the starter",
        1: "the starter replaced it",
    }
    again = start(context, "b")
    run(work(context, again, until="train"))
    plan = Plan.of(work(context, again, until="evaluate").job)
    assert (plan.parent, plan.from_pretrained, plan.domains) == (0, True, [])


@embedded_only
def test_version_0_is_a_version_like_any_other(context, api, sign_in, ships):
    ships()
    stock_graph(context)
    try_starter(context, may_download=True)
    api.put("/v1/galleries/g", json={}).raise_for_status()
    once = {"files": {"images": VISITORS.photo(1)}, "headers": {"Idempotency-Key": "once"}}
    first, repeated = (api.post("/v1/galleries/g/items", **once).json() for _ in range(2))
    assert (first["model_version"], repeated) == (0, first)
    assert api.get("/v1/models/current/export?format=onnx").headers["Reidloop-Model-Version"] == "0"
    card = " ".join(api.get("/v1/models/0/card").json()["limits"])
    assert all(said in card for said in ("Meta", "drawn people alone", "no site"))

    add_mirrored_child(context, 2, parent=0)
    work(context, promote(context, 2))
    assert api.get("/v1/galleries/g").json()["model_version"] == 2
    visitor = sign_in()
    assert "Compare with v0" in words(visitor.get("/ui/models/2"))
    assert "Roll back" in words(visitor.get("/ui/models/0"))
    assert visitor.get("/ui/compare?first=0&second=2").status_code == 200
    with pytest.raises(ConflictError, match="it is the starter"):
        prune(context, PruneRequest(versions=[0]))
    rollback = work(context, promote(context, 0))
    assert "Version 0 went live" in words(visitor.get(f"/ui/jobs/{rollback.id}"))
    assert "Searched by v0" in words(visitor.get("/ui/galleries/g"))


@embedded_only
def test_an_update_gets_an_awaited_starter_for_its_parent_unless_it_has_begun_without(context, ships):
    ships()
    early = start(context, "a")
    run(work(context, early, until="train"))
    with starter.providing_starter(context, may_download=False) as wait_for_starter:
        wait_for_starter()
    try_starter(context, may_download=True)
    assert (versions(context), [key for key in stored_keys(context) if "starter" in key]) == ([], [])

    cancel_job(context, early.id)
    later = start(context, "b")
    run(work(context, later, until="train"))
    assert Plan.of(work(context, later, until="evaluate").job).parent == 0


@embedded_only
def test_a_restore_replaces_the_starter_of_a_home_that_holds_nothing_else(context, ships, tmp_path):
    ships()
    target, backup = open_context({"REIDLOOP_HOME": tmp_path}), io.BytesIO()
    migrate(target.db)
    target.store.prepare()
    stock_graph(target)
    for one in (context, target):
        try_starter(one, may_download=True)
    assert len(stored_keys(context) | stored_keys(target)) == 2
    put_gallery(context, "g", GalleryOptions())
    back_up(context, backup)
    restore(target, io.BytesIO(backup.getvalue()))
    assert (stored_keys(target), get_gallery(target, "g").model_version) == (stored_keys(context), 0)
    with pytest.raises(ConflictError, match="needs an empty installation"):
        restore(target, io.BytesIO(backup.getvalue()))
