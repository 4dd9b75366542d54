"""The threads beside a consumer: its heartbeat, the sweeper, graphs, webhooks, grouping and drift."""

import multiprocessing
import os
import socket
import threading
import time
from datetime import timedelta
from math import inf
from time import monotonic

import structlog

from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.objects import empty_trash
from reidloop_services.core.storage.store import StoredObject
from reidloop_services.galleries.drift import gallery_states, watch_cameras
from reidloop_services.galleries.index.building import maintain_indexes
from reidloop_services.imports.job import IMPORT
from reidloop_services.jobs.scheduler import dispatch, reclaim_expired
from reidloop_services.models import graphs
from reidloop_services.models.maps import Maps
from reidloop_services.ops.workers import BEAT_SECONDS, Consumer, beat, sign_off
from reidloop_services.people.grouping import galleries_that_wait, group_a_batch
from reidloop_services.privacy.orphans import remove_orphans
from reidloop_services.privacy.registry import FEATURES
from reidloop_services.webhooks.sending import send_next, webhooks_due
from reidloop_worker.broker import Broker
from reidloop_worker.device import describe_device

POLL_SECONDS = 1

EXPORT_SECONDS, RETRY_SECONDS = 1800, 600

PAUSE_SECONDS = 1
PATIENCE_SECONDS = 10  # with a gallery whose items keep coming, since larger batches are linked better
REST = 2  # times as long as a round took, so that search keeps the processor
DRIFT_REST, LONGEST_DRIFT_REST_SECONDS = 10, 60  # likewise after a check for drift, which can wait


# Telling the database that a consumer is alive, and on which device it runs its stages.


def send_heartbeats(context: Context, queue: str, stopping: threading.Event) -> None:
    consumer = Consumer(socket.gethostname(), os.getpid(), queue, describe_device(queue))
    while not stopping.is_set():
        try:
            beat(context, consumer)
        except Exception as error:  # the database may be restarting
            structlog.get_logger().warning("heartbeat not written", error=str(error))
        stopping.wait(BEAT_SECONDS)
    sign_off(context, consumer)


# Housekeeping beside the control consumer. Any number of sweepers may run at once.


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


# Exporting the graphs that stored versions lack, beside the control consumer. An update exports its own.


class GraphExporter:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._next_tries: dict[NetworkRecipe, float] = {}

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                self.look_once()
            except Exception as error:  # the database may be restarting
                structlog.get_logger().warning("graph not exported", error=repr(error))
            stopping.wait(self.context.settings.sweep_seconds)

    def look_once(self) -> None:
        for network in graphs.networks_without_graph(self.context):
            if monotonic() >= self._next_tries.get(network, -inf):
                self._next_tries[network] = monotonic() + RETRY_SECONDS  # so that a failure stops no other
                graphs.ensure_graph(self.context, network, self._export_in_child)
                del self._next_tries[network]

    def _export_in_child(self, network: NetworkRecipe) -> bytes:
        niceness = self.context.settings.update_niceness
        with multiprocessing.get_context("spawn").Pool(1, os.nice, [niceness]) as child:
            return child.apply_async(graphs.export, [network]).get(EXPORT_SECONDS)


# Sending webhooks beside the control consumer. Each has its own thread, so nothing waits for a receiver.


def deliver_webhooks(context: Context, stopping: threading.Event) -> None:
    busy: dict[int, threading.Thread] = {}
    pause: float = POLL_SECONDS
    while not stopping.wait(pause):
        busy = {webhook_id: thread for webhook_id, thread in busy.items() if thread.is_alive()}
        try:
            for webhook_id in webhooks_due(context) - busy.keys():
                busy[webhook_id] = threading.Thread(
                    target=_send_all, args=(context, webhook_id, stopping), daemon=True
                )
                busy[webhook_id].start()
            pause = POLL_SECONDS
        except Exception as error:  # the database may be restarting
            structlog.get_logger().warning("webhooks not read", error=repr(error))
            pause = context.settings.sweep_seconds


def _send_all(context: Context, webhook_id: int, stopping: threading.Event) -> None:
    """It ends at the first failure, so a receiver in trouble gets one request a poll at most."""
    try:
        while not stopping.is_set() and send_next(context, webhook_id):
            pass
    except Exception as error:
        structlog.get_logger().warning("webhook not sent", webhook=webhook_id, error=repr(error))


# Grouping galleries' new items into people, beside the control consumer. Any number may run at once.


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


# Checking galleries' cameras for drift, beside the control consumer. Any number may run at once.


class CameraWatcher:
    def __init__(self, context: Context, stopping: threading.Event) -> None:
        self.context, self.stopping, self._maps = context, stopping, Maps(context.store)
        self._checked: dict[str, object] = {}  # each gallery's state at its last check

    def run(self) -> None:
        while not self.stopping.wait(self.context.settings.sweep_seconds):
            try:
                self.look_once()
            except Exception as error:  # the database may be restarting
                structlog.get_logger().warning("cameras not checked", error=repr(error))

    def look_once(self) -> None:
        states = gallery_states(self.context)
        self._checked = {one: self._checked.get(one) for one in states}
        for gallery_id, state in states.items():
            if state == self._checked[gallery_id] or self.stopping.is_set():
                continue
            began = monotonic()
            try:
                watch_cameras(self.context, self._maps, gallery_id)
                self._checked[gallery_id] = state
            except Exception as error:  # one gallery must not stop the others
                structlog.get_logger().warning(
                    "cameras not checked", gallery_id=gallery_id, error=repr(error)
                )
            self.stopping.wait(min(DRIFT_REST * (monotonic() - began), LONGEST_DRIFT_REST_SECONDS))
