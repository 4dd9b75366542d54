from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import update

from reidloop_services.core.db.base import now
from reidloop_services.core.errors import ConflictError
from reidloop_services.jobs import attempt as attempts
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt, LeaseLostError
from reidloop_services.jobs.scheduler import dispatch
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Stage
from reidloop_services.ops.job_control import cancel_job, retry_job
from tests.support.jobs import accept, claim, pass_through


def backdate(context, column):
    with context.db.write() as session:
        session.execute(update(Stage).where(column.is_not(None)).values({column: now() - timedelta(hours=1)}))


def test_of_many_workers_with_the_same_message_one_gets_the_stage(context):
    job = accept(context, "a")
    assert claim(context, job, "style") is None, "ingest comes first"
    with ThreadPoolExecutor(6) as pool:
        won = [lease for lease in pool.map(lambda _: claim(context, job, "ingest"), range(6)) if lease]
    assert [lease.attempt for lease in won] == [1]
    assert get_job(context, job.id).state == "running"


def test_a_worker_that_outlived_its_lease_can_write_nothing(context):
    job = accept(context, "a")
    stale = Attempt(context, claim(context, job, "ingest"))
    scheduler.reclaim_expired(context)
    assert scheduler.renew(context, stale.lease), "a live lease is left alone"

    backdate(context, Stage.lease_until)
    scheduler.reclaim_expired(context)
    assert claim(context, job, "ingest") is None, "a crashed stage pauses"
    backdate(context, Stage.not_before)
    current = Attempt(context, claim(context, job, "ingest"))

    assert not scheduler.renew(context, stale.lease)
    with pytest.raises(LeaseLostError), stale.finish():
        pass
    with pytest.raises(LeaseLostError):
        stale.progress(0.5)
    scheduler.report_failure(context, stale.lease, "late", "too late")
    assert stale.key("domains/", "x") != current.key("domains/", "x")
    ingest = get_job(context, job.id).stages[0]
    assert (ingest.state, ingest.attempt, ingest.progress) == ("running", 2, 0)


def test_a_stage_that_keeps_crashing_fails_with_the_cause_and_can_be_retried(context):
    job = accept(context, "a")
    for _ in range(context.settings.max_attempts):
        scheduler.hand_back(context, claim(context, job, "ingest"))  # costs nothing
        scheduler.report_crash(context, claim(context, job, "ingest"), "the disk is full")
        backdate(context, Stage.not_before)
    failed = get_job(context, job.id)
    assert (failed.state, failed.error.code) == ("failed", "attempts_exhausted")
    assert "3 times, last because the disk is full" in failed.error.detail

    assert retry_job(context, job.id).error is None
    assert claim(context, job, "ingest").attempt == 7


def test_an_update_that_keeps_crashing_gives_up_its_turn(context):
    doomed, waiting = (accept(context, name) for name in "ab")
    for job in (doomed, waiting):
        pass_through(context, job, "ingest", "style")
    for _ in range(context.settings.max_attempts):
        assert claim(context, waiting, "train") is None
        scheduler.report_crash(context, claim(context, doomed, "train"), "it ran out of memory")
        backdate(context, Stage.not_before)
    assert claim(context, waiting, "train")


def test_training_takes_turns_while_ingest_and_style_overlap(context):
    first, second, third = (accept(context, name) for name in "abc")
    for job in (third, second, first):
        pass_through(context, job, "ingest", "style")
    pass_through(context, first, "train", "evaluate", "condense")
    assert claim(context, second, "train") is None

    pass_through(context, first, "publish")
    with pytest.raises(ConflictError, match="deleting data"):
        cancel_job(context, first.id)
    assert claim(context, third, "train") is None
    running = claim(context, second, "train")
    cancel_job(context, second.id)
    assert not scheduler.renew(context, running)

    retry_job(context, second.id)
    assert claim(context, second, "train") is None, "a retry goes to the back"
    assert claim(context, third, "train")


def test_a_lost_message_is_sent_again(context, sent):
    def broker_is_down(queue, stage_id):
        raise ConnectionError

    job = accept(replace(context, send=broker_is_down), "a")
    dispatch(context)
    assert sent == []
    backdate(context, Stage.sent_at)
    dispatch(context)
    assert sent == [("cpu", claim(context, job, "ingest").stage_id)]


def test_the_eta_follows_the_rate_since_the_first_report(context, monkeypatch):
    job = accept(context, "a")
    attempt = Attempt(context, claim(context, job, "ingest"))
    for moment, share in ((100, 0.4), (110, 0.5)):
        monkeypatch.setattr(attempts, "monotonic", lambda moment=moment: moment)
        attempt.progress(share)
    ingest = get_job(context, job.id).stages[0]
    assert (ingest.progress, ingest.eta_seconds) == (0.5, 50)
