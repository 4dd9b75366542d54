"""A model from elsewhere, through the client. The test plays the workers."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from sqlalchemy import update

from reidloop import ApiError, Client
from reidloop_engine.errors import EngineError
from reidloop_engine.recipes.named import DEFAULT, PAPER
from reidloop_services.core.objects import empty_trash
from reidloop_services.models.recipes import dump_recipe
from reidloop_services.models.serving import load_version
from reidloop_services.models.tables import Version
from reidloop_services.updates import model_import
from reidloop_services.updates.model_import import expire_files
from reidloop_services.updates.pruning import PruneRequest, prune
from tests.support.deployment import KEY, configured, stored_keys
from tests.support.events import listen_for
from tests.support.files import picture
from tests.support.jobs import work
from tests.support.learning import RECIPE, add_version, go_live, start
from tests.support.modes import embedded_only
from tests.support.traces import undeclared


@pytest.fixture
def client(api):
    with Client(str(api.base_url), KEY) as opened:
        yield opened


def finish(context, job):
    return work(context, SimpleNamespace(**job))


def test_an_export_becomes_a_version_that_is_scored_served_and_learned_from(client, context, tmp_path):
    add_version(context)
    original, file = client.embed(picture())["embeddings"], client.export(1, tmp_path / "model")
    early = finish(context, client.bring_model(file)).result
    assert "match threshold is only an estimate" in early["lacks"][-1]

    work(context, start(context, "a", train=False))
    job, heard = client.bring_model(file), listen_for(context, "version.held")
    assert not undeclared(context)
    result = finish(context, job).result
    assert (result["model_version"], result["promoted"], len(result["lacks"])) == (3, False, 2)
    assert heard() == [("version.held", {"model_version": 3, "job_id": job["id"]})]
    brought, own = client.model(3), client.model(1)
    assert (brought["live"], brought["domains"], brought["recipe"]) == (False, [], own["recipe"])
    assert brought["metrics"]["a"]["map"] == own["metrics"]["a"]["map"] > 0
    assert brought["threshold"] is not None
    assert "no memory" in str(brought["gate"])
    assert not [key for key in stored_keys(context) if "brought" in key]

    finish(context, client.promote(3))
    assert client.embed(picture()) == {"model_version": 3, "embeddings": original}
    child = client.model(go_live(context, start(context, "b")))
    assert (child["parent"], child["fresh"], child["domains"]) == (3, False, ["b"])
    (estimate,) = (one for one in child["gate"]["checks"] if one["estimated_loss"] is not None)
    assert (estimate["domain"], estimate["best_version"]) == (None, 3)


@embedded_only
def test_the_gate_counts_what_a_brought_model_loses_from_it_until_a_loss_is_accepted(
    client, context, tmp_path, monkeypatch
):
    def check_of(name, loss):
        monkeypatch.setattr("reidloop_services.updates.stages.evaluate.estimate_loss", lambda *_: loss)
        checks = client.model(go_live(context, start(context, name)))["gate"]["checks"]
        return [
            (one["passed"], one["best_version"], one["loss_from_best"])
            for one in checks
            if "brought" in one["reason"]
        ]

    add_version(context)
    finish(context, client.bring_model(client.export(1, tmp_path / "model")))
    finish(context, client.promote(2))
    assert [check_of("a", 2), check_of("b", 3)] == [[(True, 2, 2)], [(True, 2, 3)]]
    prune(context, PruneRequest(versions=[2]))
    assert check_of("c", 4) == [(False, 2, 6)], "version 3 stands in, with its own loss"
    assert check_of("d", 1) == [(True, 5, 1)]


@embedded_only
def test_an_export_whose_recipe_has_removed_fields_is_brought_back(client, context, tmp_path):
    add_version(context)
    stored = dump_recipe(RECIPE)
    stored["train"] |= {"dropped_patches": 0.5, "whole_image_share": 0.2}
    stored["replay"] |= {"compatibility": 1.5}
    with context.db.write() as session:
        session.execute(update(Version).values(recipe=stored))
    file = client.export(1, tmp_path / "model")
    assert b"dropped_patches" in file.read_bytes()
    assert finish(context, client.bring_model(file)).result["model_version"] == 2
    assert client.model(2)["recipe"] == dump_recipe(RECIPE)


@embedded_only
def test_a_brought_model_does_not_bring_memories_of_people_back(client, context, tmp_path):
    def give_live_version(recipe):
        with context.db.write() as session:
            session.execute(update(Version).where(Version.live).values(recipe=dump_recipe(recipe)))

    add_version(context)
    give_live_version(replace(PAPER, network=RECIPE.network))
    file = client.export(1, tmp_path / "model")
    finish(configured(context, keep_photographs=False), client.bring_model(file))
    give_live_version(RECIPE)
    finish(context, client.bring_model(file))
    of_nobody = dump_recipe(replace(DEFAULT, network=RECIPE.network))
    assert client.model(2)["recipe"] == client.model(3)["recipe"] == of_nobody


@embedded_only
def test_finite_weights_that_give_no_numbers_get_no_score(client, context, tmp_path):
    add_version(context)
    work(context, start(context, "a", train=False))
    broken = load_version(context, 1)
    broken.neck.running_var.fill_(-1)
    (tmp_path / "model").write_bytes(broken.to_bytes())
    with pytest.raises(EngineError, match="vectors that are not finite"):
        finish(context, client.bring_model(tmp_path / "model"))


@embedded_only
@pytest.mark.parametrize(
    ("format", "description", "cause"),
    [
        ("safetensors", {}, "not a reidloop model. A checkpoint needs the format `torchreid`"),
        ("safetensors", {"kind": "model", "format": 1}, "description is damaged"),
        (
            "safetensors",
            {"kind": "model", "format": 1, "network": {"backbone": "osnet"}},
            "cannot be 'osnet'",
        ),
        ("torchreid", {}, "no PyTorch checkpoint"),
    ],
)
def test_a_file_that_is_refused_is_deleted(client, context, tmp_path, format, description, cause):
    safetensors.torch.save_file(
        {"a": torch.ones(1)}, tmp_path / "model", {"reidloop": json.dumps(description)}
    )
    job = client.bring_model(tmp_path / "model", format=format)
    with pytest.raises(EngineError, match=cause):
        finish(context, job)
    assert not stored_keys(context)


@embedded_only
def test_a_cancelled_jobs_file_expires_and_bad_requests_store_nothing(api, client, context, monkeypatch):
    job = api.post("/v1/models?format=torchreid", content=b"weights").json()["job"]
    api.post(f"/v1/jobs/{job['id']}/cancel").raise_for_status()
    expire_files(configured(context, upload_retention_days=0))
    empty_trash(context)
    assert api.post(f"/v1/jobs/{job['id']}/retry").json()["code"] == "upload_purged"

    monkeypatch.setattr(model_import, "LARGEST_BYTES", 5)
    assert api.post("/v1/models?format=torchreid", content=b"weights").status_code == 413
    assert api.post("/v1/models?format=torchreid").json()["code"] == "model_missing"
    with pytest.raises(ApiError, match="fast-reid"):
        client.bring_model(__file__, format="onnx")
    assert not stored_keys(context)
