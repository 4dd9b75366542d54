"""Exported graphs, kept between runs for as long as the code that makes them stays the same."""

import hashlib
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from reidloop_engine.onnx import graph
from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_services.models.graphs import ensure_graph

TINY_NETWORK = NetworkRecipe("facebook/dinov2-small", 56, 28, transformer_blocks=2, pooling="body")
FOLDER = Path(__file__).parents[2] / ".graph_cache"
ENGINE = Path(graph.__file__).parents[1]
SOURCES = [Path(graph.__file__), ENGINE / "recipes/backbones.py", *sorted(ENGINE.glob("networks/*.py"))]


def exported(network):
    makers = repr([network, *map(version, ("torch", "timm", "onnxscript")), *map(Path.read_bytes, SOURCES)])
    FOLDER.mkdir(exist_ok=True)
    path = FOLDER / hashlib.sha256(makers.encode()).hexdigest()
    with FileLock(f"{path}.lock"):
        if not path.exists():
            path.write_bytes(graph.export_graph(network))
    return path.read_bytes()


def stock_graph(context, network=TINY_NETWORK):
    """As in an installation that has trained before, so that no test pays for the export again."""
    ensure_graph(context, network, exported)
