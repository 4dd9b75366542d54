"""Scoring any version on any kept set, comparing versions, and seeing where a score comes from."""

import io

import pytest
from PIL import Image
from sqlalchemy import delete, select, update

from reidloop import ApiError, Client
from reidloop_services.core.objects import empty_trash
from reidloop_services.jobs.attempt import Attempt, LeaseLostError
from reidloop_services.jobs.service import get_job
from reidloop_services.models.tables import Score
from reidloop_services.privacy.orphans import referenced_keys
from reidloop_services.sites.tables import EvaluationSet, StoredDiagnosis
from reidloop_services.updates.stages import evaluate
from tests.api.test_access import entries
from tests.dashboard.conftest import sign_in  # noqa: F401
from tests.support import commands
from tests.support.deployment import KEY, stored_keys
from tests.support.jobs import claim, run, work
from tests.support.learning import footage, go_live, start, start_update
from tests.support.lineage import add_learned_version
from tests.support.modes import embedded_only
from tests.support.pages import table_rows, words


@pytest.fixture
def client(api):
    with Client(str(api.base_url), KEY) as opened:
        yield opened


def refusal(call, *arguments):
    with pytest.raises(ApiError) as caught:
        call(*arguments)
    return caught.value.status, caught.value.code


def erase_one_held_out(client, context, site):
    with context.db.read() as session:
        kept = session.scalars(select(EvaluationSet).where(EvaluationSet.key.is_not(None))).all()
        person = next(one for one in kept if one.domain.name == site).people[0]
    return person, get_job(context, client.erase(person, domain=site)["id"])


@pytest.mark.parametrize("_idle_environment", ["cluster"], indirect=True)
def test_an_engineers_day(api, client, context, sign_in, monkeypatch, tmp_path):  # noqa: F811
    def command(*arguments):
        address = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
        return " ".join(commands.run(*arguments, environment=address).split())

    def finish(job):
        return work(context, get_job(context, job["id"]))

    go_live(context, start(context, "a", footage("a", range(25))))
    with context.db.write() as session:  # as an earlier release left it
        session.execute(delete(StoredDiagnosis))
        session.execute(update(Score).values(map_interval=None))
    assert client.model(1)["metrics"]["a"]["interval"] is None
    assert refusal(client.diagnosis, 1, "a") == (404, "diagnosis_not_found")
    visitor = sign_in()
    assert "Score it now" in words(visitor.get("/ui/models/1/evaluations/a"))

    # Each set goes to a worker of its own, and an erasure stops them.
    monkeypatch.setattr(evaluate, "SPREAD_IMAGES", 1)
    job = start(context, "b", promote=False)
    run(work(context, job, until="evaluate"))
    stopped = [Attempt(context, claim(context, job, "evaluate")) for _ in "ab"]
    assert claim(context, job, "condense") is None
    work(context, erase_one_held_out(client, context, "a")[1])
    with pytest.raises(LeaseLostError):
        run(stopped[1])
    run(work(context, job, until="evaluate"))
    for attempt in [Attempt(context, claim(context, job, "evaluate")) for _ in "ab"]:
        run(attempt)
    done = work(context, job)
    assert [one.details.get("site") for one in done.stages if one.name == "evaluate"] == [None, "a", "b"]
    assert table_rows(visitor.get(f"/ui/jobs/{job.id}"), "Sites")[0].startswith("a Succeeded")

    held = client.model(2)
    assert held["mapping"].keys() == held["metrics"].keys() == {"a", "b"}
    checks = {one["domain"]: one for one in held["gate"]["checks"]}
    assert "too few queries to judge by (4 queries of 2 people)" in checks["b"]["reason"]
    compared = client.compare(1, 2)
    for site in compared["sites"]:
        assert site["interval"] == checks[site["domain"]]["interval"]
        assert site["interval"]["low"] <= site["change"] <= site["interval"]["high"]
        assert site["second"]["interval"]["low"] < site["second"]["map"] <= site["second"]["interval"]["high"]
    assert [site["interval"]["people"] for site in compared["sites"]] == [4, 2]
    assert "too few queries" in command("models", "compare", 1, 2)
    for page in ("/ui/compare?first=1&second=2", "/ui/models/2"):
        assert "too few queries" in table_rows(visitor.get(page), "Scores")[0]

    losses = client.model_losses(2)
    assert losses == client.job_losses(job.id)
    assert {"classification", "metric", "replay"} <= losses["terms"].keys()
    assert sum(one[0][1] for one in losses["terms"].values()) == pytest.approx(
        losses["total"][0][1], abs=0.01
    )
    assert "step total classification metric" in command("models", "losses", 2)

    # A set arrives while the version is held. Its two people's ids are crossed in one camera.
    files = footage("c", range(3))
    for shot in range(2):
        first, second = (f"c-person-0{person}/camera-1/{shot}.jpg" for person in range(2))
        files[first], files[second] = files[second], files[first]
    work(context, start(context, "c", files, train=False))
    assert "c" not in client.model(2)["metrics"]
    finish(client.promote(2))
    assert finish(next(client.jobs())).result == {"model_version": 2, "scored": ["c"]}
    assert client.model()["metrics"]["c"]["interval"]["people"] == 3

    pairs = client.diagnosis(2, "c")["cameras"]
    assert {(one["query_camera"], one["gallery_camera"]) for one in pairs} == {
        ("camera-0", "camera-1"),
        ("camera-1", "camera-0"),
    }
    assert len(table_rows(visitor.get("/ui/models/2/evaluations/c"), "Cameras")) == 2
    assert "camera-0 camera-1" in command("models", "cameras", "c")
    ends = "{low:.1f} to {high:.1f}".format(**client.model()["metrics"]["c"]["interval"])
    assert ends in command("models", "card")
    assert ends in words(visitor.get("/ui/sites/c"))
    worst = client.worst_queries(2, "c")["queries"]
    assert {one["query"]["person_id"] for one in worst} >= {"c-person-00", "c-person-01"}
    for one in worst:
        same = [result["person_id"] == one["query"]["person_id"] for result in one["results"]]
        assert (same, one["query"]["picture"]) == ([result["is_right"] for result in one["results"]], None)
    command("models", "worst-queries", "c", "--pictures", tmp_path)
    saved = [Image.open(io.BytesIO(path.read_bytes())).format for path in tmp_path.glob("*/*.jpg")]
    assert saved == ["JPEG"] * sum(1 + len(one["results"]) for one in worst)
    assert visitor.get("/ui/models/2/evaluations/c/worst-queries").text.count("data:image/jpeg") == len(saved)
    logged = [(one["domain"], one["target"]) for one in entries(api) if one["action"] == "read_queries"]
    assert logged == [("c", "2")] * 3

    # An erasure takes the diagnoses at once, and a scoring that it overtakes starts again.
    asked = client.evaluate(1)
    erased, _ = erase_one_held_out(client, context, "c")
    assert refusal(client.worst_queries, 2, "c") == (404, "diagnosis_not_found")
    assert [one.state for one in finish(asked).stages] == ["skipped", "skipped", "succeeded"]
    assert "is scored on a, b, c" in command("jobs", "wait", asked["id"])
    assert "is scored on 3 sites" in words(visitor.get(f"/ui/jobs/{asked['id']}"))
    assert erased not in str(client.worst_queries(1, "c"))
    overtaken = work(context, get_job(context, client.evaluate(2, "c")["id"]), until="score")
    monkeypatch.setattr(overtaken, "progress", lambda _: erase_one_held_out(client, context, "c"))
    run(overtaken)
    assert get_job(context, overtaken.job.id).stages[0].state == "queued"
    (held_now,) = (one for one in client.inventory() if one["kind"] == "diagnoses")
    assert held_now["count"] == 4, "two versions on a and b, and none on c"


@embedded_only
def test_two_tries_on_one_upload_are_scored_on_one_set(client, context):
    work(context, start(context, "a", promote=False))
    work(context, start_update(context, "a"))
    (site,) = client.compare(1, 2)["sites"]
    assert site["interval"]["low"] <= site["change"] <= site["interval"]["high"]
    empty_trash(context)
    assert stored_keys(context) == referenced_keys(context)


@embedded_only
def test_what_cannot_be_scored_is_refused_and_a_waiting_job_keeps_its_version(api, client, context):
    for site in "abc":
        add_learned_version(context, site)
    with context.db.write() as session:
        next(one for one in session.scalars(select(EvaluationSet)) if one.domain.name == "b").keep = False
    assert refusal(client.evaluate, 9) == (404, "model_not_found")
    assert refusal(client.evaluate, 1, ["a", "nowhere"]) == (404, "domain_not_found")
    assert refusal(client.evaluate, 1, "b") == (409, "no_evaluation_set")
    assert refusal(client.evaluate, 1, []) == (422, "invalid_request")
    assert api.post("/v1/models/1/evaluations", json={"domain": "a"}).status_code == 422

    job = api.post("/v1/models/1/evaluations").json()["job"]
    assert [stage["details"]["site"] for stage in job["stages"]] == ["a", "c"]
    assert refusal(client.prune, [1]) == (409, "model_in_use")
    client.cancel(job["id"])
    client.prune([1])
    assert refusal(client.retry, job["id"]) == refusal(client.evaluate, 1) == (409, "model_pruned")
    assert [site["change"] for site in client.compare(1, 3)["sites"]] == [None] * 3
