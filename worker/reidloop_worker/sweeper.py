"""Housekeeping beside the control consumer. Any number of sweepers may run at once."""

import threading
import time
from datetime import timedelta

import structlog

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.objects import empty_trash
from reidloop_services.core.storage.store import StoredObject
from reidloop_services.galleries.index.building import maintain_indexes
from reidloop_services.jobs.scheduler import dispatch, reclaim_expired
from reidloop_services.privacy.orphans import remove_orphans
from reidloop_services.privacy.registry import FEATURES
from reidloop_worker.broker import Broker


class Sweeper:
    def __init__(self, context: Context, broker: Broker) -> None:
        self.context, self.broker = context, broker
        self._suspects: set[StoredObject] = set()
        self._searched_at = self._aborted_at = -context.settings.orphan_seconds

    def run(self, stopping: threading.Event) -> None:
        chores = (
            reclaim_expired,
            dispatch,
            *(expire for feature in FEATURES for expire in feature.expiries),
            maintain_indexes,
            empty_trash,
            self._search_for_orphans,
            self._abort_idle_uploads,
            self._tidy_broker,
        )
        while not stopping.is_set():
            for chore in chores:
                try:
                    chore(self.context)
                except Exception as error:  # one server being down must not stop the other chores
                    structlog.get_logger().warning("chore failed", chore=chore.__name__, error=repr(error))
            stopping.wait(self.context.settings.sweep_seconds)

    def _search_for_orphans(self, context: Context) -> None:
        if time.monotonic() - self._searched_at >= context.settings.orphan_seconds:
            self._suspects = remove_orphans(context, self._suspects)
            self._searched_at = time.monotonic()

    def _abort_idle_uploads(self, context: Context) -> None:
        if time.monotonic() - self._aborted_at >= context.settings.orphan_seconds:
            self._aborted_at = time.monotonic()
            idle = timedelta(hours=context.settings.transfer_retention_hours)
            context.store.abort_idle_uploads(now() - idle)

    def _tidy_broker(self, _: Context) -> None:
        self.broker.drop_delivered()
