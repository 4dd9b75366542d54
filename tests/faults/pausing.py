"""Inside a stage's process: stopping at each moment until the runner says to go on."""

import os
from contextlib import contextmanager
from multiprocessing.connection import Client

from sqlalchemy import select

from reidloop_services.core.storage.s3 import S3Store
from reidloop_services.jobs import attempt as attempts
from reidloop_services.jobs.tables import DONE, Stage

ADDRESS = "FAULT_RUNNER_SOCKET"


def install():
    begin = attempts.Attempt.__init__

    def begin_and_pause(attempt, context, lease):
        begin(attempt, context, lease)
        _add_pauses(attempt)

    attempts.Attempt.__init__ = begin_and_pause


def _add_pauses(attempt):
    runner, lease = Client(os.environ[ADDRESS]), attempt.lease
    put, write = attempt.store.put, attempt.db.write
    own_state = select(Stage.state).filter_by(id=lease.stage_id, attempt=lease.attempt)

    def pause(moment):
        runner.send((moment, lease, os.getpid()))
        if runner.recv() == "without fencing":
            attempts.held_stage = lambda session, lease: session.get(Stage, lease.stage_id)

    def put_and_pause(key, content):
        put(key, content)
        pause("stored")

    @contextmanager
    def write_with_pauses(**scope):
        pause("writing")
        with write(**scope) as session:
            yield session
            if ends := session.scalar(own_state) in DONE:
                pause("committing")
        if ends:
            pause("ended")

    attempt.store.put, attempt.db.write = put_and_pause, write_with_pauses
    if isinstance(attempt.store, S3Store):  # so that the proxy knows whose request it fails
        attempt.store.client.set_app_info("stage", str(os.getpid()))
    pause("begun")
