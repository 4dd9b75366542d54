"""The design's table of update cases, over REST with real workers."""

import io

import pytest
from PIL import Image

from reidloop import ApiError
from reidloop.sites import as_assignments
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.image_set import read_pack
from reidloop_services.privacy.orphans import referenced_keys
from tests.support.commands import run
from tests.support.deployment import FIRST, KEY, RUINOUS, TINY
from tests.support.files import read_folder, write_folder

STAGES = ["unpack", "ingest", "style", "train", "evaluate", "condense", "publish", "purge"]


def states(job):
    return {stage["name"]: stage["state"] for stage in job["stages"]}


def refusal(call, *arguments, **options):
    with pytest.raises(ApiError) as caught:
        call(*arguments, **options)
    return caught.value


def remembered(service, name, **options):
    return {item["person_id"] for item in service.client.memory(name, **options)}


def test_sites_are_learned_in_upload_order_and_their_raw_images_deleted(service, sites):
    client = service.client
    unseen = service.succeed(client.upload(sites["c"], "c", train=False))
    assert unseen["result"] == {"model_version": None, "promoted": False}
    assert [name for name, state in states(unseen).items() if state == "succeeded"] == [
        "unpack",
        "ingest",
        "purge",
    ]

    first = client.upload(sites["a"], "a", recipe="quick", overrides=FIRST)
    second = client.upload(sites["b"], "b", overrides=TINY)  # inherits quick, though no version is live yet
    raw = [image for site in sites.values() for image in read_folder(site).values()]
    assert service.holds_any(raw)
    first, second = service.succeed(first), service.succeed(second)

    assert list(states(second).items()) == [(name, "succeeded") for name in STAGES]
    assert {stage["progress"] for stage in second["stages"]} == {1}
    assert first["stages"][6]["finished_at"] <= second["stages"][3]["started_at"]
    assert "untrained backbone" in first["result"]["gate"]["checks"][0]["reason"]
    model = client.model()
    assert (model["version"], model["parent"], model["domains"]) == (2, 1, ["a", "b"])
    assert model["recipe"]["name"] == "quick"
    assert set(model["metrics"]) == set(client.model(1)["metrics"]) == {"a", "b", "c"}
    assert 20 < model["metrics"]["a"]["map"] <= 100
    assert -1 < model["threshold"] <= 1

    assert not service.holds_any(raw)
    assert not any("/uploads/" in key for key in service.objects())
    assert service.objects() == referenced_keys(service.context)
    assert all(upload["purged_at"] for domain in client.domains() for upload in domain["uploads"])
    assert refusal(client.update, "a").code == "upload_purged"
    assert refusal(client.upload, sites["a"], "a").code == "domain_exists"

    memory = list(client.memory("b"))
    assert (len(memory), len(remembered(service, "b"))) == (8, 4)
    assert Image.open(io.BytesIO(client.memory_image(memory[0]))).size == (28, 56)
    assert second["stages"][5]["details"]["pixel_change"] > 0


@pytest.mark.parametrize("service", ["embedded"], indirect=True)
def test_a_held_candidate_keeps_its_upload_until_it_is_promoted_by_hand(service, sites):
    client = service.client
    recipe = ["--recipe=quick", *(f"--set={one}" for one in as_assignments(FIRST))]
    address = {"REIDLOOP_URL": service.url, "REIDLOOP_API_KEY": KEY}
    shown = run(
        "upload", sites["a"], "--name=a", *recipe, "--no-promote", "--timeout=180", environment=address
    )
    assert "Version 1 is held, as you asked" in shown
    assert [(model["live"], model["gate"]["passed"]) for model in client.models()] == [(False, True)]
    assert client.domain("a")["uploads"][0]["retained_until"]
    service.succeed(client.promote(1))

    held = client.upload(sites["b"], "b", overrides=RUINOUS)
    behind = client.upload(sites["c"], "c", overrides=TINY)
    assert refusal(client.update, "b").code == "upload_in_use"
    held, behind = service.succeed(held), service.succeed(behind)

    assert (held["result"]["model_version"], held["result"]["promoted"]) == (2, False)
    assert states(held)["purge"] == "skipped"
    failed = [check["reason"] for check in client.model(2)["gate"]["checks"] if not check["passed"]]
    assert any(reason.startswith("a goes from") and "at most 25" in reason for reason in failed)
    live = client.model()
    assert (live["version"], live["parent"], live["domains"]) == (3, 1, ["a", "c"])
    raw = read_folder(sites["b"]).values()
    assert service.holds_any(raw)
    assert client.domain("b")["uploads"][0]["retained_until"]

    promotion = service.succeed(client.promote(2))
    assert promotion["result"] == {"model_version": 2, "promoted": True}
    assert client.model()["version"] == 2
    assert [model["live"] for model in client.models()] == [False, True, False]
    assert not service.holds_any(raw)
    assert service.objects() == referenced_keys(service.context)
    assert len(remembered(service, "b")) == 4


@pytest.mark.slow
@pytest.mark.parametrize("service", ["cluster"], indirect=True)
def test_a_rollback_leaves_its_site_out_and_holds_the_candidate_that_it_overtook(service, sites):
    client = service.client
    service.start_from_version_1(sites)
    service.learn(sites["b"], "b")

    overtaken = client.upload(sites["c"], "c", overrides=TINY)
    service.while_paused_in("train", overtaken, lambda: service.succeed(client.promote(1)))
    result = service.succeed(overtaken)["result"]
    assert (result["model_version"], result["promoted"]) == (3, False)
    assert (
        result["gate"]["checks"][-1]["reason"]
        == "It started from version 2, but version 1 went live meanwhile."
    )

    service.succeed(client.update("c", overrides=TINY))  # the retained upload
    assert (client.model()["parent"], client.model()["domains"]) == (1, ["a", "c"])
    assert [domain["in_live_model"] for domain in client.domains()] == [True, False, True]

    service.succeed(client.update("c", sites["c"], overrides=TINY | {"replay.extra_domains": ["b"]}))
    assert set(client.model()["domains"]) == {"a", "b", "c"}
    assert service.objects() == referenced_keys(service.context)


@pytest.mark.parametrize("service", ["cluster"], indirect=True)
def test_new_footage_merges_the_memory_and_never_trains_on_evaluation_people(service, sites, tmp_path):
    client = service.client
    service.start_from_version_1(sites)
    before = remembered(service, "a")
    (evaluation_key,) = (key for key in service.objects() if key.endswith("evaluation.zip"))
    tested = set(read_pack(service.context.store.open(evaluation_key)).by_person)
    later = read_folder(GeneratedSite(0, people=43, shots=2).write(tmp_path / "all"))
    newcomers = {f"person-{number:03d}" for number in range(40, 43)}
    footage = {path: image for path, image in later.items() if path.split("/")[0] in tested | newcomers}

    job = service.succeed(client.update("a", write_folder(footage, tmp_path / "later"), overrides=TINY))
    assert job["result"]["promoted"], job["result"]

    report = client.domain("a")["report"]
    assert report["splits"] == {"train": 12, "query": 2 * len(tested), "gallery": 2 * len(tested)}
    assert client.model()["metrics"]["a"]["new_footage"]["interval"]["people"] == len(tested)
    after = remembered(service, "a")
    assert (len(after & before), len(after & newcomers), len(after)) == (2, 2, 4)
    assert remembered(service, "a", version=1) == before
    assert client.model()["domains"] == ["a"]
    assert client.domain("a")["evaluation_images"] == 4 * len(tested), "their photographs are renewed"


@pytest.mark.slow
@pytest.mark.parametrize("service", ["embedded"], indirect=True)
def test_another_backbone_needs_fresh_and_replays_the_stored_memories(service, sites):
    client = service.client
    service.learn(sites["a"], "a", FIRST, keep_evaluation_set=False)
    assert client.model()["metrics"]["a"]["map"] > 0
    assert not any("evaluation" in key for key in service.objects())

    resnet = TINY | {"network.backbone": "timm/resnet18.a1_in1k", "network.height": 64, "network.width": 32}
    refused = refusal(client.upload, sites["b"], "b", overrides=resnet)
    assert (refused.status, refused.code) == (409, "lineage_mismatch")
    assert "`fresh`" in refused.detail

    job = service.succeed(client.upload(sites["b"], "b", overrides=resnet, fresh=True))
    assert job["result"]["gate"]["checks"][0]["reason"].startswith("b goes from")
    service.succeed(client.promote(2))
    model = client.model()
    assert (model["fresh"], model["parent"], model["domains"]) == (True, 1, ["a", "b"])
    assert (model["metrics"]["a"]["map"], model["metrics"]["a"]["note"]) == (None, "not measurable")
    assert service.stage(job, "train")["details"]["replayed_people"] == 4
    assert len(client.embed(GeneratedSite(9).photo(0))["embeddings"][0]) == 512

    receipt = service.succeed(client.delete_domain("a"))["result"]
    assert receipt["removed"] == {"memory_images": 8, "evaluation_images": 0, "uploads": 0}
    assert refusal(client.domain, "a").status == 404
    assert len({key.split("/")[1] for key in service.objects() if key.startswith("domains/")}) == 1
    assert service.objects() == referenced_keys(service.context)
