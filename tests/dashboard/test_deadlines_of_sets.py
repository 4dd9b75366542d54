"""How long an evaluation set stays, as the API, the command and the site's page show and change it."""

import io
from datetime import timedelta

import pytest
from sqlalchemy import update

from reidloop_engine.data.generated import GeneratedSite
from reidloop_services.core.db.base import now
from reidloop_services.core.objects import empty_trash
from reidloop_services.ops.backups.backup import back_up
from reidloop_services.ops.backups.erasures import ErasureList, read_restrictions
from reidloop_services.ops.backups.restore import restore
from reidloop_services.ops.job_control import cancel_job
from reidloop_services.privacy.erasure import erase
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.sites.evaluation_sets import expire_evaluation_sets, set_deadline
from reidloop_services.sites.tables import EvaluationSet, Upload
from reidloop_services.updates.views import get_domain
from tests.api.test_access import entries
from tests.support import commands, jobs
from tests.support.deployment import KEY, open_context
from tests.support.learning import footage, start, start_update
from tests.support.lineage import add_learned_version, marked
from tests.support.modes import embedded_only
from tests.support.pages import words
from tests.support.traces import traces


def ingested(context, job):
    jobs.run(jobs.work(context, job, until="ingest"))
    cancel_job(context, job.id)


def age_uploads(context, days):
    then = now() - timedelta(days=days)
    with context.db.write() as session:
        session.execute(update(Upload).values(created_at=then, purged_at=then))


def days_kept(context, name):
    site = get_domain(context, name)
    assert site.evaluation_images
    deadline = site.evaluation_set_expires_at
    return deadline and (deadline - site.evaluation_set_uploaded_at) / timedelta(days=1)


def tracks(folder, tested):
    root = GeneratedSite(0, people=12, shots=2).write_tracks(folder, tested=tested)
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*.*")}


@embedded_only
def test_held_out_photographs_go_after_90_days_and_supplied_ones_stay(context, tmp_path):
    ingested(context, start(context, "people"))
    ingested(context, start(context, "tracks", tracks(tmp_path / "tracks", tested=0)))
    ingested(context, start(context, "supplied", tracks(tmp_path / "supplied", tested=4)))
    ingested(context, start(context, "longer", evaluation_retention_days=400))
    expected = {"people": 90, "tracks": 90, "supplied": None, "longer": 400}
    assert {name: days_kept(context, name) for name in expected} == expected

    with context.db.read() as session:
        held_out = session.query(EvaluationSet).order_by(EvaluationSet.created_at).first().people
    erase(context, ErasureRequest(domain="people", person_id=held_out[0]))
    assert days_kept(context, "people") == 90, "the smaller set that an erasure makes keeps the deadline"

    for age, left in ((89, [*expected]), (91, ["supplied", "longer"])):
        age_uploads(context, age)
        expire_evaluation_sets(context)
        assert [name for name in expected if get_domain(context, name).evaluation_images] == left
    assert get_domain(context, "tracks").expired_evaluation_set.kind == "label-free"

    ingested(context, start_update(context, "people", footage("people", range(12, 24))))
    assert (days_kept(context, "people"), get_domain(context, "people").expired_evaluation_set) == (90, None)


@embedded_only
@pytest.mark.parametrize(("days", "has_begun"), [(None, False), (400, True)])
def test_a_deadline_outranks_that_of_an_earlier_upload(context, days, has_begun):
    job = jobs.accept(context, "a", footage("a"), evaluation_retention_days=200)
    attempt = has_begun and jobs.work(context, job, until="ingest")
    set_deadline(context, "a", days)
    jobs.run(attempt or jobs.work(context, job, until="ingest"))
    assert days_kept(context, "a") == days


@embedded_only
def test_the_question_says_that_a_set_stays_with_its_retained_upload(api, context, sign_in):
    ingested(context, start(context, "a"))
    assert "not while its upload is retained" in words(
        sign_in().post("/ui/sites/a/deadline/ask", data={"days": 0})
    )
    environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
    said = commands.run("domains", "deadline", "a", "--days", 0, environment=environment, typed="y\n")
    assert ("while their upload is retained" in said, "is kept until" in said) == (True, True)


def test_the_command_shows_changes_and_removes_a_deadline(api, context):
    def run(*arguments, **more):
        environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
        return commands.run("domains", *arguments, environment=environment, **more)

    add_learned_version(context, "a")
    age_uploads(context, 100)
    assert "no deadline" in run("deadline", "a")
    assert "is kept until" in run("deadline", "a", "--days", 120)
    assert days_kept(context, "a") == 120
    assert "4 photographs go" in run("deadline", "a", "--days", 99, typed="n\n", status=1)
    assert "no deadline" in run("deadline", "a", "--remove")
    for wrong in ({}, {"evaluation_retention_days": -1}, {"evaluation_retention_days": 1, "name": "b"}):
        assert api.patch("/v1/domains/a", json=wrong).status_code == 422
    assert days_kept(context, "a") is None

    run("deadline", "a", "--days", 99, "--yes")
    assert "expired on" in (shown := run("show", "a"))
    assert "deleted 4 photographs" in shown
    empty_trash(context)
    assert not traces(context, marked("photograph", "a-cy"))
    logged = [(one["domain"], one["target"]) for one in entries(api, action="set_domain", outcome="ok")]
    assert logged == [("a", "deadline 120 days"), ("a", "no deadline"), ("a", "deadline 99 days")]


@embedded_only
def test_the_page_asks_before_a_deadline_deletes_and_then_says_what_expired(context, sign_in):
    add_learned_version(context, "a")
    age_uploads(context, 100)
    visitor, own = sign_in(), "/ui/sites/a"
    assert "It has no deadline" in words(visitor.get(f"{own}/deadline"))
    assert "Nothing is deleted" in words(visitor.post(f"{own}/deadline/ask", data={"days": 120}))
    assert "deletes 4 photographs" in words(visitor.post(f"{own}/deadline/ask", data={"days": 0}))
    for form, days in (({"days": 120}, 120), ({}, None)):
        visitor.post(f"{own}/deadline", data=form).raise_for_status()
        assert days_kept(context, "a") == days
    assert "expired" not in words(visitor.get(own))

    visitor.post(f"{own}/deadline", data={"days": 0})
    expired, page = get_domain(context, "a").expired_evaluation_set, words(visitor.get(own))
    assert f"expired on {expired.expired_at:%Y-%m-%d %H:%M}" in page
    assert f"deleted 4 photographs of the upload of {expired.uploaded_at:%Y-%m-%d}" in page


@embedded_only
@pytest.mark.parametrize(("days", "images"), [(None, 4), (90, 0)])
def test_a_restore_follows_a_deadline_that_was_removed_after_its_backup(context, tmp_path, days, images):
    add_learned_version(context, "a")
    set_deadline(context, "a", 90)
    age_uploads(context, 100)
    back_up(context, backup := io.BytesIO())
    set_deadline(context, "a", days)
    target = open_context({"REIDLOOP_HOME": tmp_path})
    listed = ErasureList(format=2, erasures=[], restrictions=read_restrictions(context))
    restore(target, io.BytesIO(backup.getvalue()), listed)
    assert get_domain(target, "a").evaluation_images == images
