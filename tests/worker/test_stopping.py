"""SIGTERM, with a lease and a time between checkpoints that the test could never wait out."""

import subprocess
import sys

import pytest
from sqlalchemy import select

from reidloop_services.core.db.migrations import migrate
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import StoppedError
from reidloop_services.jobs.scheduler import dispatch
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Stage
from reidloop_worker.broker import Broker
from tests.support.deployment import clean_environment, open_context
from tests.support.graphs import stock_graph
from tests.support.jobs import accept, run, work
from tests.support.learning import TINY_OPTIONS, footage
from tests.support.servers import wait_for


@pytest.mark.slow
def test_a_stopped_worker_saves_its_training_and_leaves_the_stage_to_the_next(tmp_path):
    environment = {"REIDLOOP_HOME": str(tmp_path), "REIDLOOP_LEASE_SECONDS": "3600"}
    environment |= {"REIDLOOP_CHECKPOINT_SECONDS": "3600", "REIDLOOP_STARTER": "false"}
    broker = Broker(open_context(environment).settings)
    context = open_context(environment, broker.send)
    migrate(context.db)
    stock_graph(context)
    job = accept(context, "a", footage("a"), recipe="quick", set=[*TINY_OPTIONS["set"], "train.steps=100000"])
    scheduler.hand_back(context, work(context, job, until="train").lease)
    dispatch(context)

    def train():
        return get_job(context, job.id).stages[3]

    command = [sys.executable, "-m", "reidloop", "worker", "--queues=gpu"]
    with subprocess.Popen(command, env=clean_environment() | environment) as worker:
        try:
            wait_for(lambda: train().eta_seconds, "training to begin")
        finally:
            worker.terminate()
    assert (worker.returncode, train().state) == (0, "queued")
    saved = train().details["saved_step"]
    assert saved >= train().progress * 100_000 > 0
    with context.db.read() as session:
        stage = session.scalars(select(Stage).where(Stage.name == "train")).one()
    assert stage.crashes == 0
    with broker.app.connection_for_read() as connection:
        assert connection.default_channel.basic_get("gpu", no_ack=True).payload[0] == [stage.id]

    following = work(context, job, until="train")
    following.asked_to_stop = True
    with pytest.raises(StoppedError):
        run(following)
    assert (train().details["resumed_from_step"], train().details["saved_step"]) == (saved, saved + 1)
