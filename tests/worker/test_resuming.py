import pytest

from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import StoppedError
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Job
from reidloop_services.updates.job import MEMORIES, UPDATE
from reidloop_services.updates.rewinding import rewind
from tests.support.jobs import accept, run, work
from tests.support.learning import TINY_OPTIONS, footage
from tests.support.modes import embedded_only


@embedded_only
def test_a_stage_that_resumes_from_the_store_gives_the_weights_of_an_uninterrupted_one(context):
    job = accept(context, "a", footage("a"), recipe="quick", set=[*TINY_OPTIONS["set"], "train.steps=3"])

    def weights():
        return context.store.get(work(context, job, until="evaluate").artifacts["weights"])

    uninterrupted = weights()
    with context.db.write() as session:
        rewind(session, session.get_one(Job, job.id), UPDATE.outdated_by(MEMORIES))
    stopped = work(context, job, until="train")
    stopped.asked_to_stop = True
    with pytest.raises(StoppedError):
        run(stopped)
    scheduler.hand_back(context, stopped.lease)

    assert weights() == uninterrupted
    assert get_job(context, job.id).stages[3].details["resumed_from_step"] == 1
