"""The ONNX graphs of the versions' networks. The first to need one exports it, and the database keeps it."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable

import structlog

from reidloop_engine.onnx.graph import FORMAT, export_graph
from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_services.core.context import Context
from reidloop_services.core.timeouts import OverdueError
from reidloop_services.models.tables import Graph

EXPORT_SECONDS, RETRY_SECONDS = 300, 600


def find_graph(context: Context, network: NetworkRecipe) -> bytes | None:
    with context.db.read() as session:
        graph = session.get(Graph, (Graph.name_of(network), FORMAT))
        return graph.content if graph else None


def ensure_graph(
    context: Context, network: NetworkRecipe, export: Callable[[NetworkRecipe], bytes] = export_graph
) -> bytes:
    """For a worker's stage. A process that serves must leave the export to an `Exporter`."""
    if stored := find_graph(context, network):
        return stored
    content = export(network)
    with context.db.write() as session:
        session.merge(Graph(network=Graph.name_of(network), format=FORMAT, content=content))
    return content


class Exporter:
    """For versions that an earlier release made. It exports in a child process, so it needs no worker."""

    def __init__(self, context: Context) -> None:
        self._context, self._turn = context, threading.Lock()
        self._next_tries: dict[NetworkRecipe, float] = {}

    def graph_of(self, network: NetworkRecipe) -> bytes:
        if stored := find_graph(self._context, network):
            return stored
        if not self._turn.acquire(timeout=EXPORT_SECONDS):
            raise OverdueError("the export of a network", EXPORT_SECONDS)
        try:
            return ensure_graph(self._context, network, self._export_in_child)
        finally:
            self._turn.release()

    def start(self, network: NetworkRecipe) -> None:
        """Call it as often as you like, until the graph is there."""
        if time.monotonic() >= self._next_tries.get(network, 0):
            self._next_tries[network] = time.monotonic() + RETRY_SECONDS
            threading.Thread(target=self._try, args=[network], daemon=True).start()

    def _try(self, network: NetworkRecipe) -> None:
        try:
            self.graph_of(network)
        except Exception as error:
            structlog.get_logger().warning("graph not exported", network=str(network), error=repr(error))

    def _export_in_child(self, network: NetworkRecipe) -> bytes:
        niceness = self._context.settings.update_niceness
        with multiprocessing.get_context("spawn").Pool(1, os.nice, [niceness]) as child:
            try:
                return child.apply_async(export_graph, [network]).get(EXPORT_SECONDS)
            except multiprocessing.TimeoutError:
                raise OverdueError("the export of a network", EXPORT_SECONDS) from None
