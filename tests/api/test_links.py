"""A site of tracks, from its proposed links and an operator's answers to its memory."""

import json
import re

import pytest
from sqlalchemy import func, select
from typer.testing import CliRunner

from reidloop.cli.links import show_linking
from reidloop.cli.main import app
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.images import decode
from reidloop_services.models.scores import evaluate_version
from reidloop_services.sites.links import summarise
from reidloop_services.sites.tables import Link, LinkAnswer, Memory, MemoryItem
from reidloop_services.updates.promotion import promote
from tests.support.deployment import KEY
from tests.support.events import listen_for
from tests.support.jobs import run, work
from tests.support.learning import start, start_update
from tests.support.modes import both_modes


def tracks(folder, seed, people):
    root = GeneratedSite(seed, people=people, shots=2).write_tracks(folder)
    return {str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*.*")}


def remembered(context, job):
    with context.db.read() as session:
        items = session.scalars(select(MemoryItem).join(Memory).where(Memory.job_id == job.id))
        return {item.person_id: (item.model_labelled, item.tracks) for item in items}


@both_modes
def test_answers_bind_the_next_linking_and_go_with_the_upload(api, context, tmp_path, capsys):
    def command(*arguments):
        environment = {"REIDLOOP_URL": str(api.base_url), "REIDLOOP_API_KEY": KEY}
        result = CliRunner().invoke(app, list(map(str, arguments)), env=environment)
        assert result.exit_code == 0, result.output
        return " ".join(result.stdout.split())

    def stored_links(job):
        attempt = work(context, job, until="condense")
        links = json.loads(context.store.get(attempt.artifacts["links"]))
        run(attempt)
        return links["people"]

    heard = listen_for(context, "version.held", "version.promoted")
    held = work(context, start(context, "a", tracks(tmp_path / "a", 1, 12), promote=False))
    assert heard() == [("version.held", {"model_version": 1, "job_id": held.id})]
    show_linking(held.model_dump())
    assert re.search(r"linked \d+ of \d+ tracks into \d+ model-labelled people", capsys.readouterr().out)
    model = api.get("/v1/models/1").json()
    assert (model["metrics"]["a"]["kind"], model["gate"]["checks"][0]["domain"]) == ("label-free", "a")
    assert "label-free score" in model["gate"]["checks"][0]["reason"]
    assert all(
        "label-free score" in command("models", *view) for view in (["list"], ["show", 1], ["card", 1])
    )
    assert {item["model_labelled"] for item in api.get("/v1/domains/a/memory").json()["items"]} == {True}

    page = json.loads(command("links", "list", "a", "--json", "--crops", tmp_path / "crops"))
    assert page["items"][0]["reason"] == "doubtful"
    first, second, *_ = json.loads(command("links", "list", "a", "--json", "--reason", "sample"))["items"]
    tested = next(one for one in page["items"] if one["reason"] == "held_out")
    assert "become a test set when the version goes live: 1" in command("links", "confirm", "a", tested["id"])
    assert decode((tmp_path / f"crops/{first['id']}/second-2.jpg").read_bytes()).size == (48, 96)
    assert api.get(f"/v1/domains/a/links/{first['id']}/images/4").status_code == 404
    assert "from the top" in command("links", "reject", "a", second["id"])
    assert "About 50%" in command("links", "confirm", "a", first["id"])
    assert "About 100%" in command("links", "undo", "a", second["id"])
    command("links", "reject", "a", second["id"])
    waiting = api.get("/v1/domains/a/links?unanswered=true").json()
    assert waiting["items"] == [one for one in page["items"] if one not in (first, second, tested)]

    inventory = {one["kind"]: one["count"] for one in api.get("/v1/inventory").json()["items"]}
    assert (inventory["links"], inventory["link_answers"]) == (len(page["items"]), 3)

    again = start_update(context, "a")
    people = stored_links(again)
    assert len({people.get(one["track"], one["track"]) for one in second["tracks"]}) == 2
    before, after = (
        {tuple(one["track"] for one in link["tracks"]) for link in links}
        for links in ([first, second, tested], api.get("/v1/domains/a/links?limit=200").json()["items"])
    )
    assert after
    assert not before & after, "the answers reached the linking"
    assert api.put(f"/v1/domains/a/links/{first['id']}/answer", json={"answer": "same"}).status_code == 404
    upload = page["summary"]["upload_id"]
    for person, (_, own) in remembered(context, again).items():
        assert sorted(own) == sorted(f"{upload}/{track}" for track in people if people[track] == person)

    work(context, again)
    work(context, promote(context, 2))
    work(context, evaluate_version(context, 2))
    pairs = api.get("/v1/models/2").json()["metrics"]["a"]["confirmed_pairs"]
    assert (pairs["interval"]["people"], pairs["interval"]["queries"]) == (1, 2)
    assert pairs["note"] in command("models", "show", 2)
    assert "no links to review" in command("links", "list", "a")
    with context.db.read() as session:
        assert [session.scalar(select(func.count()).select_from(one)) for one in (Link, LinkAnswer)] == [0, 0]

    earlier = remembered(context, again)
    later = remembered(context, work(context, start_update(context, "a", tracks(tmp_path / "later", 2, 6))))
    newest = api.get("/v1/models/3").json()
    assert newest["metrics"]["a"]["new_footage"]["kind"] == "label-free"
    assert newest["metrics"]["a"]["confirmed_pairs"]["interval"]["people"] == 1
    carried = later.keys() & earlier.keys()
    assert 0 < len(carried) < len(later), "tomorrow's track 1 is someone else"
    assert all(later[person] == earlier[person] for person in carried)


def test_precision_comes_from_the_answers_before_the_first_gap():
    sample = ["same"] * 8 + ["unsure", "different", "different", None, "different"]
    picked = [("doubtful", "different"), ("near_miss", None), ("held_out", "same")]
    summary = summarise("u", picked + [("sample", answer) for answer in sample])
    assert (summary.proposed, summary.answered, summary.sample, summary.confirmed_pairs) == (16, 14, 10, 1)
    assert summary.precision.model_dump() == pytest.approx({"value": 80, "low": 49.0, "high": 94.3})
