"""Stopping processes with SIGSTOP."""

import time
from contextlib import suppress

from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError

from reidloop_services.core.db.postgresql import WRITE_LOCK
from tests.support.servers import freeze, thaw, wait_for


def freeze_between_writes(processes, db):
    """One that froze with PostgreSQL's write lock would stop every writer for a minute."""

    def frozen_without_it():
        freeze(processes)
        time.sleep(0.1)  # for a request that is on its way to the server
        with suppress(OperationalError), db.append() as session:
            session.execute(select(func.set_config("lock_timeout", "500ms", True)))
            session.execute(select(func.pg_advisory_xact_lock(WRITE_LOCK)))
            return True
        thaw(processes)
        return False

    wait_for(frozen_without_it, "a moment between writes")
