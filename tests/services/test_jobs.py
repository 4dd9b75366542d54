from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import update

from reidloop_engine.cost import Pace
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import ConflictError
from reidloop_services.jobs import attempt as attempts
from reidloop_services.jobs import scheduler, service
from reidloop_services.jobs.attempt import Attempt, LeaseLostError
from reidloop_services.jobs.scheduler import dispatch
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Job, Stage
from reidloop_services.ops.job_control import cancel_job, retry_job
from reidloop_services.updates.stages import inputs
from tests.support.jobs import accept, claim, pass_through, work
from tests.support.learning import start
from tests.support.modes import both_modes


def backdate(context, column):
    with context.db.write() as session:
        session.execute(update(Stage).where(column.is_not(None)).values({column: now() - timedelta(hours=1)}))


@both_modes
def test_of_many_workers_with_the_same_message_one_gets_the_stage(context):
    job = accept(context, "a")
    assert claim(context, job, "style") is None, "ingest comes first"
    with ThreadPoolExecutor(6) as pool:
        won = [lease for lease in pool.map(lambda _: claim(context, job, "unpack"), range(6)) if lease]
    assert [lease.attempt for lease in won] == [1]
    assert get_job(context, job.id).state == "running"


@both_modes
def test_a_worker_that_outlived_its_lease_can_write_nothing(context):
    job = accept(context, "a")
    stale = Attempt(context, claim(context, job, "unpack"))
    scheduler.reclaim_expired(context)
    assert scheduler.renew(context, stale.lease), "a live lease is left alone"

    backdate(context, Stage.lease_until)
    scheduler.reclaim_expired(context)
    assert claim(context, job, "unpack") is None, "a crashed stage pauses"
    backdate(context, Stage.not_before)
    current = Attempt(context, claim(context, job, "unpack"))

    assert not scheduler.renew(context, stale.lease)
    with pytest.raises(LeaseLostError), stale.finish():
        pass
    with pytest.raises(LeaseLostError):
        stale.progress(0.5)
    scheduler.report_failure(context, stale.lease, "late", "too late")
    assert stale.key("domains/", "x") != current.key("domains/", "x")
    unpack = get_job(context, job.id).stages[0]
    assert (unpack.state, unpack.attempt, unpack.progress) == ("running", 2, 0)


def test_a_stage_that_keeps_crashing_fails_with_the_cause_and_can_be_retried(context):
    job = accept(context, "a")
    for _ in range(context.settings.max_attempts):
        scheduler.hand_back(context, claim(context, job, "unpack"))  # costs nothing
        scheduler.report_crash(context, claim(context, job, "unpack"), "the disk is full")
        backdate(context, Stage.not_before)
    failed = get_job(context, job.id)
    assert (failed.state, failed.error.code) == ("failed", "attempts_exhausted")
    assert "3 times, last because the disk is full" in failed.error.detail

    assert retry_job(context, job.id).error is None
    assert claim(context, job, "unpack").attempt == 7


def test_an_update_that_keeps_crashing_gives_up_its_turn(context):
    doomed, waiting = (accept(context, name) for name in "ab")
    for job in (doomed, waiting):
        pass_through(context, job, "ingest", "style")
    for _ in range(context.settings.max_attempts):
        assert claim(context, waiting, "train") is None
        scheduler.report_crash(context, claim(context, doomed, "train"), "it ran out of memory")
        backdate(context, Stage.not_before)
    assert claim(context, waiting, "train")


@both_modes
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


@both_modes
def test_a_lost_message_is_sent_again(context, sent):
    def broker_is_down(queue, stage_id):
        raise ConnectionError

    job = accept(replace(context, send=broker_is_down), "a")
    dispatch(context)
    assert sent == []
    backdate(context, Stage.sent_at)
    dispatch(context)
    assert sent == [("cpu", claim(context, job, "unpack").stage_id)]


def test_the_eta_follows_the_rate_since_the_first_report(context, monkeypatch):
    job = accept(context, "a")
    attempt = Attempt(context, claim(context, job, "unpack"))
    for moment, share in ((100, 0.4), (110, 0.5)):
        monkeypatch.setattr(attempts, "monotonic", lambda moment=moment: moment)
        attempt.progress(share)
    unpack = get_job(context, job.id).stages[0]
    assert (unpack.progress, unpack.eta_seconds) == (0.5, 50)


def job_of(*stages):
    """Each stage is its name, its state, its forecast, and any other columns."""
    rows = [
        Stage(name=name, state=state, expected_seconds=expected, position=position, queue="cpu", attempt=1)
        for position, (name, state, expected, *_) in enumerate(stages)
    ]
    for row, (_, _, _, *more) in zip(rows, stages, strict=True):
        for column, value in {"progress": 0, **dict(*more)}.items():
            setattr(row, column, value)
    return Job(state="running", stages=rows)


def ran_for(seconds, **columns):
    return {"started_at": now() - timedelta(seconds=seconds), **columns}


@pytest.mark.parametrize(
    ("train", "left"),
    [
        (lambda: ("queued", 900), 1000),
        (lambda: ("running", 900, ran_for(100)), 900),
        (lambda: ("running", 900, ran_for(450, progress=0.5, eta_seconds=450)), 550),
        # At half the pace, the later stage takes nearly twice as long too.
        (lambda: ("running", 900, ran_for(900, progress=0.5, eta_seconds=900)), 1095),
        # The night before a retry is no part of the pace.
        (lambda: ("running", 900, ran_for(40_000, attempt=2, progress=0.5, eta_seconds=450)), 550),
        (lambda: ("queued", 900, {"progress": 0.5}), 550),
    ],
)
def test_a_jobs_eta_covers_all_its_stages_at_its_own_pace(train, left):
    job = job_of(("style", "skipped", None), ("train", *train()), ("condense", "queued", 100))
    assert service.seconds_left(job) == pytest.approx(left, rel=0.02)


def test_a_job_has_no_eta_before_its_forecast_or_after_its_end():
    ingest = ("ingest", "running", 0, ran_for(5, progress=0.5, eta_seconds=5))
    assert service.seconds_left(job_of(ingest, ("train", "queued", None))) is None
    assert service.seconds_left(job_of(("score", "queued", 0))) is None
    assert service.seconds_left(job_of(ingest, ("import", "queued", 0))) is None
    job = job_of(ingest, ("purge", "queued", 0, {"queue": "control"}))
    assert service.seconds_left(job) == 5
    job.state = "cancelled"
    assert service.seconds_left(job) is None


def test_a_stages_parts_count_together_and_a_skipped_one_is_done():
    parts = job_of(
        ("cut", "skipped", 0),
        ("cut", "succeeded", 0, ran_for(100, finished_at=now())),
        ("cut", "running", 0, ran_for(50, progress=0.5, eta_seconds=50)),
        ("cut", "queued", 0),
    ).stages
    total = service.StageTotal.of(parts)
    assert (total.state, total.progress, total.parts_done, total.parts) == ("running", 0.625, 2, 4)
    assert total.eta_seconds == pytest.approx(150, rel=0.05)
    assert service.StageTotal.of(parts[:1]).progress == 1


@both_modes
def test_an_update_is_forecast_from_its_counts_before_it_learns(context, monkeypatch):
    monkeypatch.setattr(inputs, "time_machine", lambda _: Pace(0, 0, 0, optimiser=1000, style=1))
    job = start(context, "a")
    attempt = work(context, job, until="style")
    assert get_job(context, job.id).eta_seconds is None
    inputs.forecast_update(attempt)
    recipe = inputs.recipe_of(attempt)
    expected = 1000 * recipe.train.steps + recipe.style.steps
    assert get_job(context, job.id).eta_seconds == pytest.approx(expected, abs=recipe.style.steps)
