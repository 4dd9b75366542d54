"""A short selection for the fault runner, and the proof that it can fail."""

from random import Random

import pytest

from reidloop_services.jobs.service import get_job
from tests.faults.deck import Card, Deck
from tests.faults.installation import kill, running_installation
from tests.faults.run import Run
from tests.faults.story import learn
from tests.faults.user import BRIEF, KEPT
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installation(servers):
    with running_installation(servers, apis=1, workers=("gpu", "cpu", "control", "control")) as running:
        yield running


def run_with(installation, *cards, fencing=True):
    installation.pauses.fencing = fencing
    run = Run(installation, Deck([Card(*card) for card in cards]), Random(1))
    run.start_afresh()
    return run


def test_an_update_comes_through_a_fault_at_every_stage(installation):
    run = run_with(
        installation,
        ("erasure", "ingest", "stored"),
        ("store full", "ingest", "begun"),
        ("empty Redis", "style", "begun"),
        ("kill child", "train", "stored"),
        ("restart PostgreSQL", "evaluate", "begun"),
        ("message twice", "condense", "begun"),
        ("cancel", "publish", "writing"),
        ("kill child", "purge", "begun"),
        ("freeze until done elsewhere", "erase", "begun"),
    )
    learn(run, run.user.upload("site"))
    run.user.enrol(installation.apis[0].url, KEPT)
    run.check_at_rest()
    assert (run.violations, run.deck.cards) == ([], [])


def test_without_fencing_the_runner_sees_a_job_end_twice(installation):
    run = run_with(installation, ("freeze until done elsewhere", "erase", "begun"), fencing=False)
    job_id = run.user.start_job("DELETE", f"/v1/galleries/{KEPT}")
    with pytest.raises(AssertionError, match="after it had lost its lease"):
        run.settle()
    assert f"job {job_id} ended 2 times" in run.violations


def test_a_job_that_always_crashes_fails_with_the_cause_and_lets_the_next_one_pass(installation):
    run = run_with(installation)
    doomed, sound = (run.user.start_job("DELETE", f"/v1/galleries/{name}") for name in (KEPT, BRIEF))

    def job(job_id):
        return get_job(run.context, job_id)

    def both_ended():
        if pause := run.pauses.next(0.2):
            if pause.lease.job_id == doomed:
                kill(pause.child)
            pause.release()
        return job(doomed).finished_at and job(sound).finished_at

    wait_for(both_ended, "both jobs to end")
    assert (job(doomed).error.code, job(sound).state) == ("attempts_exhausted", "succeeded")
    assert "3 times, last because its process was killed by signal 9" in job(doomed).error.detail
