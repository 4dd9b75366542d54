"""An update of a known site is judged on its own footage, which the site's stored set then takes in."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.image_set import read_pack
from reidloop_services.core.db.base import now
from reidloop_services.core.objects import empty_trash
from reidloop_services.jobs.tables import Job
from reidloop_services.models.service import get_model
from reidloop_services.privacy.erasure import erase
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.sites import evaluation_sets
from reidloop_services.sites.evaluation_sets import expire_evaluation_sets, track_names
from reidloop_services.sites.schemas import UpdateOptions
from reidloop_services.sites.tables import EvaluationSet, LinkAnswer, Upload
from reidloop_services.updates.promotion import promote
from reidloop_services.updates.stages.purge import run_purge
from reidloop_services.updates.submit import update_domain
from reidloop_services.updates.views import get_domain
from tests.support import commands
from tests.support.deployment import KEY, stored_keys
from tests.support.files import zipped
from tests.support.jobs import pass_through, run, work
from tests.support.learning import TINY_OPTIONS, footage, go_live, start, start_update
from tests.support.modes import both_modes
from tests.support.pages import words
from tests.support.traces import traces, undeclared


def tracks(folder, seed, **options):
    root = GeneratedSite(seed, people=12, shots=2).write_tracks(folder, **options)
    return {str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*.*")}


def sets(context, *, new_footage=False):
    with context.db.read() as session:
        own = select(EvaluationSet).filter_by(is_new_footage=new_footage)
        return session.scalars(own.where(EvaluationSet.key.is_not(None))).all()


def packed(context):
    """The people or tracks whose photographs the stored set's pack holds. Its row must list just those."""
    (found,) = sets(context)
    with context.store.open(found.key) as file:
        images = read_pack(file)
        names = set(images.by_person or track_names(images, found))
        assert (names, len(images)) == ({*found.people, *found.tracks}, found.images)
    return names


def ingest(context, job):
    """Return who was held out as new footage."""
    run(work(context, job, until="ingest"))
    with context.db.read() as session:
        upload_id = session.get(Job, job.id).upload_id
    own = (one for one in sets(context, new_footage=True) if one.upload_id == upload_id)
    return {name for one in own for name in one.members}


def purge(context, job):
    """End the update as if its version had gone live, with no training."""
    pass_through(context, job, "style", "train", "evaluate", "condense", "publish")
    run_purge(work(context, job, until="purge"))


def week(context, files, first=False, **options):
    job = start(context, "a", files, **options) if first else start_update(context, "a", files)
    held = ingest(context, job)
    purge(context, job)
    return held


def finish_other_jobs(context):
    with context.db.read() as session:
        waiting = session.scalars(select(Job).filter_by(state="queued")).all()
    return [work(context, job).state for job in waiting]


@both_modes
def test_an_update_reports_both_scores_and_its_people_join_the_set_when_it_goes_live(api, context, sign_in):
    go_live(context, start(context, "a"))
    before = packed(context)
    assert get_model(context, 1).metrics["a"].new_footage is None
    body = iter([zipped(footage("a", range(20, 35)))])
    job = update_domain(context, "a", UpdateOptions(**TINY_OPTIONS, promote=False), body)
    held = ingest(context, job)
    run(work(context, job, until="condense"))
    work(context, erase(context, ErasureRequest(domain="a", person_id=(erased := held.pop()))))
    on_footage, on_set = work(context, job).result["gate"]["checks"]

    scores = api.get("/v1/models/2").json()["metrics"]["a"]
    own = scores["new_footage"]
    assert (own, own["kind"], own["interval"]["people"]) == (on_footage["new_footage"], "labelled", 2)
    assert (
        f"from {own['parent_score']:.1f} to {own['score']:.1f} mAP on its new footage" in on_footage["reason"]
    )
    assert f"to {scores['map']:.1f} mAP on its stored set" in on_set["reason"]
    assert packed(context) == before, "a held version's footage may be what is wrong with it"
    environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
    assert "On the new footage of a, the mAP" in commands.run("models", "show", 2, environment=environment)

    work(context, promote(context, 2))
    assert (packed(context), sets(context, new_footage=True)) == (before | held, [])
    assert finish_other_jobs(context) == ["succeeded"] * 2
    (site,) = api.get("/v1/models/1/comparisons/2").json()["sites"]
    assert (site["second"]["interval"]["people"], site["second"]["new_footage"]) == (4, own)
    visitor = sign_in()
    for page in ("/", "/ui/models/2", "/ui/sites/a", f"/ui/jobs/{job.id}"):
        assert f"a {own['parent_score']:.1f} {own['score']:.1f}" in words(visitor.get(page)), page
    work(context, promote(context, 1))
    assert packed(context) == before | held, "no version has learned them"
    empty_trash(context)
    assert not traces(context, erased.encode())
    assert not undeclared(context)


def test_a_site_that_keeps_no_set_is_judged_on_its_new_footage_too(context):
    go_live(context, start(context, "a", keep_evaluation_set=False))
    (check,) = work(context, start_update(context, "a", footage("a", range(20, 32)))).result["gate"]["checks"]
    scores = get_model(context, 2).metrics["a"]
    assert (scores.new_footage.score, "on its new footage" in check["reason"]) == (scores.map, True)


def test_nobody_is_tested_who_was_or_will_be_trained_on(context):
    week(context, footage("a"), first=True)
    first = packed(context)
    second = start_update(context, "a", footage("a", range(30)))
    waiting = ingest(context, second)
    third = start_update(context, "a", footage("a", range(12, 30)))
    assert ingest(context, third) == waiting - first != set()
    purge(context, second)
    purge(context, third)
    with context.db.read() as session:
        trained = set().union(*session.scalars(select(Upload.train_people)))
    assert first < packed(context) == waiting
    assert (len(trained), trained & waiting) == (24, set())


@both_modes
def test_the_set_keeps_its_budget_and_each_photograph_its_deadline(context, monkeypatch):
    week(context, footage("a"), first=True)
    monkeypatch.setattr(evaluation_sets, "MAX_MADE_EVALUATION_IMAGES", 16)
    oldest, second = packed(context), week(context, footage("a", range(20, 32)))
    assert packed(context) == oldest | second
    third = week(context, footage("a", range(40, 60)))
    newest = packed(context) - second
    assert (len(third), len(newest), newest < third) == (4, 2, True), "the oldest go, and one week gets half"

    def age(number, days):
        with context.db.write() as session:
            upload = session.scalars(select(Upload).order_by(Upload.created_at)).all()[number]
            upload.created_at = upload.purged_at = now() - timedelta(days=days)
        expire_evaluation_sets(context)
        empty_trash(context)

    age(0, 200)
    age(1, 89)
    assert packed(context) == second | newest
    age(1, 91)
    assert packed(context) == newest
    assert sum(key.endswith("evaluation.zip") for key in stored_keys(context)) == 1
    assert get_domain(context, "a").evaluation_set_expires_at > now() + timedelta(days=89)
    age(2, 91)
    assert (sets(context), get_domain(context, "a").expired_evaluation_set.images) == ([], 8)


@pytest.mark.parametrize("only_tested", [False, True])
def test_a_set_that_the_user_supplied_stays_as_it_is(context, tmp_path, only_tested):
    if only_tested:
        work(context, start(context, "a", train=False))
    else:
        week(context, tracks(tmp_path, 1, tested=4), first=True)
    (before,) = sets(context)
    assert week(context, footage("a", range(20, 32)))
    assert [(one.id, one.key) for one in sets(context)] == [(before.id, before.key)]
    assert not sets(context, new_footage=True)


def test_two_weeks_tracks_of_one_name_stay_apart_and_a_confirmed_pair_is_erased_together(context, tmp_path):
    week(context, tracks(tmp_path / "1", 1), first=True)
    first, job = packed(context), start_update(context, "a", tracks(tmp_path / "2", 2))
    second = ingest(context, job)
    assert {name.partition("/")[2] for name in first} == {name.partition("/")[2] for name in second}
    upload, *pair = [min(second).partition("/")[0], *(pick(second).partition("/")[2] for pick in (min, max))]
    with context.db.write() as session:
        session.add(LinkAnswer(upload_id=upload, first_track=pair[0], second_track=pair[1], answer="same"))
    purge(context, job)
    assert (packed(context), sets(context)[0].confirmed) == (first | second, [[min(second), max(second)]])

    receipt = work(context, erase(context, ErasureRequest(domain="a", tracks=[min(second)]))).result
    assert packed(context) == first | second - {min(second), max(second)}
    assert (receipt["removed"]["evaluation_images"], sets(context)[0].confirmed) == (4, [])
