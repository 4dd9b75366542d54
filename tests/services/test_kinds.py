"""The declarations of the kinds of job, from which the rest follows."""

import pkgutil

import pytest
from pydantic import BaseModel

from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.kinds import NoOutput, Step
from reidloop_services.jobs.scheduler import dispatch
from reidloop_services.jobs.service import get_job
from reidloop_services.ops.job_control import KINDS
from reidloop_services.updates.job import ARCHIVE, EVALUATION_SETS, MEMORIES, PARENT, UPDATE
from tests.support.jobs import accept, claim
from tests.support.modes import both_modes


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_each_stage_has_code_and_reads_only_what_exists_by_then(kind):
    there = {ARCHIVE, PARENT, MEMORIES, EVALUATION_SETS, "file"}
    for step in kind.steps:
        assert callable(pkgutil.resolve_name(step.code))
        assert set(step.reads) <= there, step.name
        there.update(step.writes)
    assert kind.before_retry is None or callable(pkgutil.resolve_name(kind.before_retry))


def test_an_erasure_rewinds_an_update_to_the_stages_that_read_the_person():
    learning = ["train", "evaluate", "condense", "publish"]
    assert UPDATE.outdated_by(ARCHIVE)[-6:] == ["ingest", "style", *learning]
    assert UPDATE.outdated_by(MEMORIES) == learning
    assert UPDATE.outdated_by(EVALUATION_SETS) == ["evaluate", "publish"]


@both_modes
def test_inserted_stages_run_side_by_side_and_hold_back_the_next_one(context):
    class Share(BaseModel):
        name: str

    step, job = Step("part", "cpu", "", Share, on_demand=True), accept(context, "a")
    with Attempt(context, claim(context, job, "unpack")).finish() as (_, stage):
        step.add_parts(stage.job, stage.position + 1, [Share(name="x"), Share(name="y")])
    attempts = [Attempt(context, claim(context, job, "part")) for _ in range(2)]
    assert [step.output_of(one.stage).name for one in attempts] == ["x", "y"]
    assert len({one.key("", "crops") for one in attempts}) == 2
    for attempt in attempts:
        assert claim(context, job, "ingest") is None
        with attempt.finish():
            pass
    assert claim(context, job, "ingest")
    assert [one.name for one in get_job(context, job.id).stages][1:4] == ["part", "part", "ingest"]


@both_modes
def test_a_small_job_waits_for_one_part_of_a_large_one_and_idle_workers_get_the_others(context, sent):
    large, step = accept(context, "large"), Step("part", "cpu", "", NoOutput, on_demand=True)
    with Attempt(context, claim(context, large, "unpack")).finish() as (_, stage):
        step.add_parts(stage.job, stage.position + 1, [NoOutput()] * 300)
    sent.clear()
    dispatch(context)
    small = accept(context, "small")

    def taken_by_a_worker():
        lease = scheduler.claim(context, sent.pop(0)[1])
        dispatch(context)
        return lease.job_id

    assert [taken_by_a_worker() for _ in range(4)] == [large.id, small.id, large.id, large.id]
