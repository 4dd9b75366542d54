"""Each way to serve on a CPU: its speed, its agreement with PyTorch in float32, and its mAP.

python -m benchmarks.search.runtimes ARCHIVES --cache DIR
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated

import numpy as np
import torch
import typer

from benchmarks import machine
from benchmarks.cache import Stage
from benchmarks.lifelong import half_schedule
from benchmarks.sites import Sites
from benchmarks.speed.measuring import seconds
from benchmarks.stream import Stream
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import Pixels, decode, resized
from reidloop_engine.evaluation.metrics import score
from reidloop_engine.networks.inference import TorchNetwork
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.onnx.graph import export_graph
from reidloop_engine.onnx.session import OnnxNetwork
from reidloop_engine.recipes.named import DEFAULT
from reidloop_engine.runtime import Runtime
from reidloop_engine.search import Vectors
from reidloop_services.models.serving import Network

BATCH, BATCHES, SINGLES = 16, 6, 30


def read(images: ImageSet, indices: Iterable[int]) -> Pixels:
    return np.concatenate([resized(decode(images.read(index)), DEFAULT.network) for index in indices])


def embed_all(network: Network, images: ImageSet) -> Vectors:
    indices = range(len(images))
    return np.concatenate([network(read(images, indices[at : at + BATCH])) for at in indices[::BATCH]])


def mean_precision(images: ImageSet, for_queries: Vectors, for_gallery: Vectors) -> float:
    queries, gallery = (
        [index for index, label in enumerate(images.labels) if label.split == split]
        for split in ("query", "gallery")
    )
    query_labels, gallery_labels = ([images.labels[index] for index in part] for part in (queries, gallery))
    return score(for_queries[queries], query_labels, for_gallery[gallery], gallery_labels).map


def compare_speed(networks: dict[str, Network], images: ImageSet) -> None:
    """The ways take turns, so that a machine's changing pace weighs on all alike."""
    batches = np.split(read(images, np.linspace(0, len(images) - 1, BATCH * BATCHES, dtype=int)), BATCHES)
    alone: dict[str, list[float]] = {name: [] for name in networks}
    batched: dict[str, list[float]] = {name: [] for name in networks}
    made: dict[str, list[Vectors]] = {name: [] for name in networks}

    def run(name: str, batch: Pixels) -> None:
        made[name].append(networks[name](batch))

    for batch in batches:
        for name, network in networks.items():
            batched[name].append(seconds(partial(run, name, batch)) / BATCH)
            alone[name] += [seconds(partial(network, batch[:1])) for _ in range(SINGLES // BATCHES)]
    typer.echo(f"| Runtime | One image | An image in {BATCH} | Lowest cosine | Largest difference |")
    typer.echo("|---|---|---|---|---|")
    for name in networks:
        ours, exact = np.concatenate(made[name]), np.concatenate(made["torch"])
        times = (
            f"{1000 * median(taken[name]):.1f} ms, {median(taken['torch']) / median(taken[name]):.1f}x"
            for taken in (alone, batched)
        )
        agreement = f"{(ours * exact).sum(1).min():.4f} | {abs(ours - exact).max():.0e}"
        typer.echo(f"| {name} | {' | '.join(times)} | {agreement} |")


def main(
    archives: Annotated[Path, typer.Argument(help="A folder that holds SITE.zip.")],
    cache: Annotated[Path, typer.Option(help="Keeps the trained model, and each runtime's vectors.")],
    site: str = "market",
    scored: Annotated[
        str, typer.Option(help="Whose mAP to take. The first makes the gallery.")
    ] = "onnx,onnx-int8",
) -> None:
    sites, cpu = Sites(archives, cache), torch.device("cpu")
    model = Stream(sites, [site], half_schedule(), Pretrained()).model(0)
    pack = sites.pack(site, "evaluation")
    embedder, images = model.value().trained.embedder.cpu(), sites.open(pack)
    graph = export_graph(embedder.network)
    networks: dict[str, Network] = {
        "torch": TorchNetwork(embedder, Runtime(cpu, bfloat16=False)),
        "onnx": OnnxNetwork(graph, embedder),
        "onnx-int8": OnnxNetwork(graph, embedder, int8=True),
    }
    gallery = None
    for name in filter(None, scored.split(",")):
        compute = partial(embed_all, networks[name], images)
        vectors = Stage(cache, "serve", (model.path.name, pack, name), compute).value()
        gallery = vectors if gallery is None else gallery
        own, mixed = mean_precision(images, vectors, vectors), mean_precision(images, vectors, gallery)
        typer.echo(f"{name}: {own:.2f} mAP, and {mixed:.2f} against the first runtime's gallery.")
    typer.echo(f"{machine.processor()}\n")
    compare_speed(networks, images)


if __name__ == "__main__":
    typer.run(main)
