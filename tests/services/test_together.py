"""One update that learns several sites."""

from datetime import timedelta

import pytest
from sqlalchemy import select, update

from reidloop_services.core.db.base import now
from reidloop_services.core.errors import ConflictError, InvalidError, NotFoundError
from reidloop_services.core.objects import empty_trash
from reidloop_services.models.service import find_version
from reidloop_services.ops.job_control import cancel_job, retry_job
from reidloop_services.privacy.erasure import delete_domain, erase
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.sites.schemas import UpdateOptions
from reidloop_services.sites.tables import Upload
from reidloop_services.updates.promotion import promote
from reidloop_services.updates.stages.purge import expire_uploads
from reidloop_services.updates.stages.train import run_train
from reidloop_services.updates.submit import update_domain
from reidloop_services.updates.views import get_domain
from tests.support.files import pictures
from tests.support.jobs import accept, run, work
from tests.support.learning import footage, memory_images, photos_of, start
from tests.support.modes import both_modes
from tests.support.traces import traces, undeclared


def deferred(context, name="a"):
    result = work(context, start(context, name, defer=True)).result
    assert result == {"model_version": None, "promoted": False, "deferred": True}


def retained(context):
    with context.db.read() as session:
        return len(session.scalars(select(Upload.id).where(Upload.purged_at.is_(None))).all())


def test_sites_are_learned_in_one_update_which_forgets_whoever_is_erased_from_any(context):
    deferred(context)
    job = start(context, "b", together=["a"], promote=False)
    run(work(context, job, until="train"))
    with context.db.read() as session:
        person = min(min(people) for people in session.scalars(select(Upload.train_people)))

    receipt = work(context, erase(context, ErasureRequest(domain="a", person_id=person))).result
    assert (receipt["restarted_jobs"], receipt["removed"]["checkpoints"]) == ([job.id], 1)
    with pytest.raises(ConflictError, match="reidloop update a --defer"):
        run_train(work(context, job, until="train"))
    cancel_job(context, job.id)
    work(context, update_domain(context, "a", UpdateOptions(defer=True), iter([])))
    result = work(context, retry_job(context, job.id)).result

    assert [check["domain"] for check in result["gate"]["checks"]] == ["a", "b"]
    assert all("untrained backbone" in check["reason"] for check in result["gate"]["checks"])
    remembered = memory_images(context)
    assert ({one[0] for one in remembered}, person in remembered) == ({"a", "b"}, False)
    assert (retained(context), undeclared(context)) == (2, set())

    work(context, promote(context, result["model_version"]))
    empty_trash(context)
    with context.db.read() as session:
        learned = find_version(session, result["model_version"]).domains
        assert [(one.name, bool(one.memory_id)) for one in learned] == [("a", True), ("b", True)]
    assert retained(context) == 0
    assert not traces(context, *photos_of(footage("a"), next(one for one in remembered if one[0] == "a")))
    assert not undeclared(context)


@both_modes
def test_a_borrowed_upload_is_kept_for_its_job_until_its_site_is_deleted(context):
    deferred(context)
    job = start(context, "b", together=["a"])
    with context.db.write() as session:
        session.execute(update(Upload).values(retained_until=now() - timedelta(days=1)))
    expire_uploads(context)
    assert retained(context) == 2
    with pytest.raises(ConflictError, match=job.id):
        start(context, "c", together=["a"])

    work(context, delete_domain(context, "a"))
    with pytest.raises(ConflictError, match="The upload of 'a' has been deleted"):
        work(context, job)


def test_what_cannot_be_learned_together_is_refused_at_once(context):
    work(context, start(context, "a", train=False))
    for options, error, words in (
        ({"together": ["nowhere"]}, NotFoundError, "no site 'nowhere'"),
        ({"together": ["a"]}, ConflictError, "Upload them with `defer` first"),
        ({"together": ["a"], "keep_evaluation_set": False}, InvalidError, "'a' keeps its evaluation set"),
        ({"together": ["b"]}, InvalidError, "not the update's own"),
        ({"together": ["a", "a"]}, InvalidError, "each once"),
        ({"together": ["a"], "defer": True}, InvalidError, "learns now"),
        ({"defer": True, "train": False}, InvalidError, "needs `train`"),
    ):
        with pytest.raises(error, match=words):
            start(context, "b", **options)
    tracks = pictures(f"gate/{track}/{shot}.jpg" for track in range(12) for shot in range(2))
    failed = work(context, start(context, "c", tracks, layout="tracks", defer=True))
    assert "an update of their own" in failed.error.detail


def test_an_upload_with_nothing_to_learn_leaves_the_deferred_ones_waiting(context):
    deferred(context)
    tests_only = pictures(
        f"{folder}/{person:04d}_c{camera}s1_000001_00.jpg"
        for person in range(1, 13)
        for camera, folder in enumerate(("query", "bounding_box_test"), 1)
    )
    assert "no training images" in work(context, start(context, "b", tests_only, together=["a"])).error.detail
    assert start(context, "c", together=["a"]).state == "queued"


def test_a_deferred_upload_says_which_options_it_ignores(context):
    def warns(name, **options):
        work(context, accept(context, name, footage(name), defer=True, **options))
        return "do nothing for a deferred upload" in str(get_domain(context, name).uploads[0].report)

    assert (warns("a"), warns("b", recipe="private"), warns("c", promote=False)) == (False, True, True)
