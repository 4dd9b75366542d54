"""The ONNX graphs of the versions' networks. Workers export them, and the database keeps them."""

import lzma
from collections.abc import Callable
from time import monotonic, sleep

from sqlalchemy import select

from reidloop_engine.onnx import GRAPH_FORMAT
from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_services.core.context import Context
from reidloop_services.core.errors import UnavailableError
from reidloop_services.core.timeouts import current_budget
from reidloop_services.models.tables import Graph, Version

AWAITED_SECONDS, POLL_SECONDS = 120, 0.5


def find_graph(context: Context, network: NetworkRecipe) -> bytes | None:
    with context.db.read() as session:
        graph = session.get(Graph, (Graph.name_of(network), GRAPH_FORMAT))
        return graph.content if graph else None


def await_graph(context: Context, network: NetworkRecipe) -> bytes:
    """Only the starter and an earlier release's versions can lack one, until a worker has seen that."""
    until = monotonic() + AWAITED_SECONDS
    while (graph := find_graph(context, network)) is None:
        if monotonic() >= until:
            detail = "No `control` worker has prepared this version for ONNX yet. Check that one runs."
            raise UnavailableError("unavailable", detail)
        current_budget().require_wanted()
        sleep(POLL_SECONDS)
    return graph


def networks_without_graph(context: Context) -> list[NetworkRecipe]:
    """Of the versions that still have their weights, with the live one's first."""
    kept = select(Version.recipe).where(Version.weights_key.is_not(None)).order_by(Version.live.desc())
    with context.db.read() as session:
        exported = set(session.scalars(select(Graph.network).where(Graph.format == GRAPH_FORMAT)))
        networks = dict.fromkeys(NetworkRecipe(**recipe["network"]) for recipe in session.scalars(kept))
    return [network for network in networks if Graph.name_of(network) not in exported]


def export(network: NetworkRecipe) -> bytes:
    from reidloop_engine.onnx.graph import export_graph, shipped_file  # Few processes need ONNX.

    file = shipped_file(network)
    return lzma.decompress(file.read_bytes()) if file.exists() else export_graph(network)


def ensure_graph(
    context: Context, network: NetworkRecipe, export: Callable[[NetworkRecipe], bytes] = export
) -> None:
    """Never call it in a process that serves, which the export would hold up for many seconds."""
    if find_graph(context, network) is None:
        content = export(network)
        with context.db.write() as session:
            session.merge(Graph(network=Graph.name_of(network), format=GRAPH_FORMAT, content=content))
