"""Scores are compared only on one evaluation set, and belong to their site and not to its name."""

import re
from datetime import UTC, datetime

import pytest
from sqlalchemy import insert

from reidloop.cli.models import show_model, show_models
from reidloop_services.jobs.tables import Job
from reidloop_services.models.tables import Score, Version
from reidloop_services.sites.tables import Domain, EvaluationSet, Upload
from reidloop_services.updates.gate import Change
from tests.dashboard.test_status import change
from tests.support.history import write_history
from tests.support.modes import both_modes, embedded_only
from tests.support.pages import table_rows, words

LATER = datetime(2100, 1, 1, tzinfo=UTC)


def score_on_a_new_set(context, domain_id, upload_id, version, score):
    """As an upload for evaluation only leaves it."""
    owners = {"domain_id": domain_id, "upload_id": upload_id, "created_at": LATER}
    figures = dict.fromkeys(("map", "rank1", "rank5", "rank10", "minp", "threshold"), score)
    with context.db.write() as session:
        session.add(EvaluationSet(id="new", **owners, keep=True, people=[], images=9, single_camera=False))
        session.flush()
        session.add(Score(version=version, evaluation_set_id="new", **figures))


@pytest.fixture
def printed(capsys):
    def lines(show, reply):
        show(reply.json().get("items", reply.json()))
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return lines


@embedded_only
def test_a_harder_set_is_not_shown_as_forgetting(api, context, sign_in, printed):
    write_history(context, 2, 2)
    score_on_a_new_set(context, "d1", "u1", 2, 83)
    visitor = sign_in()
    assert "site 1 83.0 Other set 83.0" in table_rows(visitor.get("/"), "Sites' scores")
    old, new, _ = table_rows(visitor.get("/ui/models"), "mAP by version and site")
    assert (old[-9:], new[-19:]) == ("90.0 89.5", "00:00:00 UTC \N{EN DASH} 83.0")
    new, old, _ = table_rows(visitor.get("/ui/models/2"), "Scores")
    assert ("83.0 Other set" in new, "89.5 -0.5" in old) == (True, True)
    assert "90.0 89.5 -0.5" in table_rows(visitor.get("/ui/compare?first=1&second=2"), "Scores")[0]
    assert {"2 live 1 89.5 83.0 90.0", "1 was live - 90.0 - -"} <= set(
        printed(show_models, api.get("/v1/models"))
    )

    with context.db.write() as session:
        session.delete(session.get(Score, (2, "e1")))
    assert "90.0 83.0 Other set" in table_rows(visitor.get("/ui/compare?first=1&second=2"), "Scores")[0]


@both_modes
def test_a_deleted_site_leaves_no_score_and_its_namesake_is_not_learned(api, context, sign_in, printed):
    write_history(context, 2, 2)
    reasons = (
        "site 1 goes from 71.7 to 72.7 mAP;",
        "A gallery goes from 71.7 to 72.7 mAP on site 1;",
        "site 2 goes on",
    )
    gate = {"passed": True, "checks": [{"passed": True, "reason": reason} for reason in reasons]}
    mapping = {"site 1": dict.fromkeys(("old", "new", "forward", "backward"), 71.7)}
    change(context, Version, gate=gate, mapping=mapping, maps_key="maps")
    change(context, Job, result={"model_version": 2, "promoted": True, "gate": gate})
    visitor = sign_in()
    api.delete("/v1/domains/site 1").raise_for_status()
    for reply in (api.get("/v1/models"), api.get("/v1/jobs"), visitor.get("/ui/models/2")):
        assert ("71.7" in reply.text, "site 2 goes on" in reply.text) == (False, True)
    for page, name in (
        ("/", "Sites' scores"),
        ("/ui/models", "mAP by version and site"),
        ("/ui/models/2", "Scores"),
    ):
        assert [row[:6] for row in table_rows(visitor.get(page), name)] == ["site 2"]

    with context.db.write() as session:
        session.execute(insert(Domain).values(id="d", number=9, name="site 1", keep_evaluation_set=True))
        session.add(Upload(id="u", domain_id="d", retained_until=LATER))
    score_on_a_new_set(context, "d", "u", 2, 30)
    overview = words(visitor.get("/"))
    assert ("site 1 Not learned 30.0" in overview, "90.0 Over 1 learned site" in overview) == (True, True)
    assert "30.0 , not learned" in words(visitor.get("/ui/models"))
    assert any(line.startswith("site 1 no 30") for line in printed(show_model, api.get("/v1/models/2")))


@embedded_only
def test_a_label_free_score_is_named_wherever_it_shows_and_joins_no_mean(context, sign_in):
    write_history(context, 2, 2)
    change(context, EvaluationSet, EvaluationSet.id == "e2", kind="label-free")
    visitor = sign_in()
    for page, table in (
        ("/", "Sites' scores"),
        ("/ui/sites", "Sites"),
        ("/ui/models", "Score by version and site"),
        ("/ui/models/2", "Scores"),
        ("/ui/compare?first=1&second=2", "Scores"),
    ):
        shown = visitor.get(page)
        named = {row[:6]: "Label-free" in row for row in table_rows(shown, table)}
        assert (named, "It is not mAP" in words(shown)) == ({"site 1": False, "site 2": True}, True), page
    assert "Mean mAP 89.5 Over 1 learned site" in words(visitor.get("/"))
    assert "Label-free score 90.0" in words(visitor.get("/ui/sites/site 2"))
    assert re.findall(r'"y": "(.*?)"', visitor.get("/ui/models").text) == ["mAP", "Label-free score"]


@embedded_only
@pytest.mark.parametrize(("score", "reads"), [(32.651, "32.7"), (32.349, "32.3"), (31.25, "31.2")])
def test_a_score_reads_the_same_everywhere(api, context, sign_in, printed, score, reads):
    write_history(context, 2, 2)
    change(context, Score, Score.evaluation_set_id == "e1", map=score)
    visitor = sign_in()
    assert str(Change(score, score)) == f"from {reads} to {reads} mAP"
    assert f"{reads} {reads}" in table_rows(visitor.get("/ui/compare?first=1&second=2"), "Scores")[0]
    assert f"site 1 {reads}" in words(visitor.get("/"))
    assert f"[[1, {reads}], [2, {reads}]]" in visitor.get("/ui/models").text
    assert any(
        line.startswith(f"site 1 yes {reads}") for line in printed(show_model, api.get("/v1/models/2"))
    )
