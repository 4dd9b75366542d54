"""Grouping galleries' new items into people, beside the control consumer. Any number may run at once."""

import threading
from math import inf
from time import monotonic

import structlog

from reidloop_services.core.context import Context
from reidloop_services.imports.job import IMPORT
from reidloop_services.models.maps import Maps
from reidloop_services.people.grouping import galleries_that_wait, group_a_batch

PAUSE_SECONDS = 1
PATIENCE_SECONDS = 10  # with a gallery whose items keep coming, since larger batches are linked better
REST = 2  # times as long as a round took, so that search keeps the processor


class Grouper:
    def __init__(self, context: Context, stopping: threading.Event) -> None:
        self.context, self.stopping, self._maps = context, stopping, Maps(context.store)
        self._last_items: dict[str, int] = {}  # by gallery, at the last look
        self._waiting_since: dict[str, float] = {}

    def run(self) -> None:
        while not self.stopping.wait(PAUSE_SECONDS):
            try:
                self.look_once()
            except Exception as error:
                structlog.get_logger().warning("grouping failed", error=repr(error))
                self.stopping.wait(self.context.settings.sweep_seconds)

    def look_once(self) -> None:
        before, self._last_items = self._last_items, galleries_that_wait(self.context, IMPORT.jobs)
        self._waiting_since = {one: self._waiting_since.get(one, monotonic()) for one in self._last_items}
        for gallery_id, last_item in self._last_items.items():
            is_overdue = monotonic() - self._waiting_since[gallery_id] >= PATIENCE_SECONDS
            if (is_overdue or last_item == before.get(gallery_id)) and not self.stopping.is_set():
                goes_on = self._group(gallery_id)
                self._waiting_since[gallery_id] = -inf if goes_on else monotonic()

    def _group(self, gallery_id: str) -> bool:
        """Runs one round and rests. It says whether the pass has more rounds, which need no patience."""
        began, goes_on = monotonic(), False
        try:
            goes_on = group_a_batch(self.context, self._maps, gallery_id)
        except Exception as error:  # one gallery must not stop the others
            structlog.get_logger().warning("grouping failed", gallery_id=gallery_id, error=repr(error))
        self.stopping.wait(min(REST * (monotonic() - began), PATIENCE_SECONDS))
        return goes_on
