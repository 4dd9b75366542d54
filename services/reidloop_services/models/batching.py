"""Gathering concurrent requests into passes of a network."""

import threading
from collections import OrderedDict, deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np

from reidloop_engine.networks.inference import Network, Pixels
from reidloop_engine.search import Vectors
from reidloop_services.budgets import OverdueError, current_budget, waiting_for

MODEL = "the model, which is busy"


class _Ticket(NamedTuple):
    images: Pixels
    vectors: Future[Vectors]


class Batcher:
    """A pass takes whatever is waiting, so a lone request waits for nobody.

    Each network has a line for small requests and one for the slices of large ones, and search has two more
    of its own. The lines take turns.
    """

    def __init__(self, images_per_pass: int) -> None:
        self._images_per_pass = images_per_pass
        self._lines: OrderedDict[tuple[Network, bool, bool], deque[_Ticket]] = OrderedDict()
        self._lock = threading.Lock()
        self._runner = ThreadPoolExecutor(1, "network")  # one pass already uses every core

    def embed(self, network: Network, images: Pixels, *, is_slice: bool) -> Vectors:
        ticket = self.submit(network, images, is_slice=is_slice)
        with waiting_for(MODEL) as budget:
            if not wait([ticket], budget.statement_seconds).done:
                raise OverdueError(MODEL, budget.statement_seconds or 0)
        if is_slice:
            budget.note_progress()
        return ticket.result()

    def submit(self, network: Network, images: Pixels, *, is_slice: bool) -> Future[Vectors]:
        ticket = _Ticket(images, Future())
        with self._lock:
            self._lines.setdefault((network, is_slice, current_budget().for_search), deque()).append(ticket)
        self._runner.submit(self._take_turn)
        return ticket.vectors

    def _take_turn(self) -> None:
        with self._lock:
            if not self._lines:  # an earlier pass took this turn's ticket along
                return
            name, line = next(iter(self._lines.items()))
            network, is_slice, _ = name
            batch = [line.popleft()]
            room = 0 if is_slice else self._images_per_pass - len(batch[0].images)
            while line and (room := room - len(line[0].images)) >= 0:
                batch.append(line.popleft())
        _run(network, batch)
        with self._lock:
            if line:
                self._lines.move_to_end(name)
            else:
                del self._lines[name]


def _run(network: Network, batch: list[_Ticket]) -> None:
    try:
        vectors = network(np.concatenate([ticket.images for ticket in batch]))
    except Exception as error:
        for ticket in batch:
            ticket.vectors.set_exception(error)
        return
    for ticket in batch:
        own, vectors = np.split(vectors, [len(ticket.images)])
        ticket.vectors.set_result(own)
