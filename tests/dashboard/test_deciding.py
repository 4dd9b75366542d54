"""Learning a reviewed upload again, and what a promotion says before it deletes one."""

import re

import pytest

from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Job
from reidloop_services.models.tables import Version
from reidloop_services.ops.job_control import cancel_job
from reidloop_services.sites.tables import EvaluationSet
from tests.api.test_links import tracks
from tests.dashboard.test_status import change
from tests.support import commands
from tests.support.deployment import KEY
from tests.support.jobs import accept, work
from tests.support.learning import start, start_update
from tests.support.modes import embedded_only
from tests.support.pages import words


@pytest.fixture
def command(api):
    environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
    return lambda *arguments, **options: commands.run(*arguments, environment=environment, **options)


@pytest.fixture
def reviewed(api, context, tmp_path):
    """The links of a held version, of which the first has an answer."""
    work(context, start(context, "a", tracks(tmp_path / "a", 1, 12), promote=False))
    page = api.get("/v1/domains/a/links?limit=200").json()
    api.put(
        f"/v1/domains/a/links/{page['items'][0]['id']}/answer", json={"answer": "same"}
    ).raise_for_status()
    return page


@embedded_only
def test_learning_again_takes_the_reviewed_upload(api, context, sign_in, command, reviewed, tmp_path):
    def upload_of(job_id):
        cancel_job(context, job_id)
        with context.db.read() as session:
            return session.get(Job, job_id).upload_id

    visitor, own = sign_in(), reviewed["summary"]["upload_id"]
    later = start_update(context, "a", tracks(tmp_path / "later", 2, 12))
    work(context, later, until="evaluate")
    assert upload_of(later.id) != own

    # Both have links now, and a review that has begun stays with its own.
    answered = visitor.post(f"/ui/sites/a/links/{reviewed['items'][1]['id']}", data={"answer": "same"})
    page = visitor.get(answered.headers["location"])
    assert (page.text.count(">The upload of 2") >= 2, "Answered 2 of" in words(page)) == (True, True)
    fields = re.findall(r'<input type="hidden" name="(\w+)" value="(.*?)"', page.text)
    started = visitor.post("/ui/sites/a/updates", params=fields)
    assert upload_of(started.headers["hx-redirect"].rpartition("/")[2]) == own
    assert upload_of(command("update", "a", "--upload", own, "--json")["id"]) == own

    other = accept(context, "b")
    for address, body, code in (
        (f"domains/a/updates?upload={upload_of(other.id)}", b"", "upload_not_found"),
        (f"domains/a/updates?upload={own}", b"an archive", "invalid_request"),
        (f"domains?name=c&upload={own}", b"an archive", "invalid_request"),
    ):
        assert api.post(f"/v1/{address}", content=body).json()["code"] == code


def test_a_promotion_names_what_it_deletes_and_asks(api, context, sign_in, command, reviewed):
    change(context, Version, gate={"passed": True, "checks": []})
    change(context, EvaluationSet, keep=False, images=7)
    visitor, links = sign_in(), len(reviewed["items"])
    asked = words(visitor.get("/ui/models/1/promote"))
    assert f"with {links} links to review, 1 answer on links, 7 evaluation images" in asked
    assert "Promote and delete" in asked

    said = command("models", "promote", 1, typed="n\n", status=1)
    assert f"(links to review: {links}, answers on links: 1, evaluation images: 7)" in said
    assert [job["kind"] for job in api.get("/v1/jobs").json()["items"]] == ["update"]
    command("models", "promote", 1, typed="y\n")
    work(context, get_job(context, api.get("/v1/jobs").json()["items"][0]["id"]))
    own = reviewed["summary"]["upload_id"]
    assert api.post(f"/v1/domains/a/updates?upload={own}").json()["code"] == "upload_purged"
    assert "deletes" not in command("models", "promote", 1), "with nothing to delete, it does not ask"
