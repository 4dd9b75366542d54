"""Each way to serve on a CPU, and the export in 8 bits: speed, agreement with float32, and mAP.

python -m benchmarks.search.runtimes ARCHIVES --cache DIR
"""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated

import numpy as np
import onnxruntime
import torch
import typer

from benchmarks import machine
from benchmarks.sites import Sites
from benchmarks.speed.measuring import seconds
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import Pixels, decode, resized
from reidloop_engine.evaluation.diagnosis import score_people
from reidloop_engine.evaluation.metrics import change_interval, score
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import TorchNetwork
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.onnx.export import to_onnx
from reidloop_engine.onnx.graph import IMAGES, export_graph
from reidloop_engine.onnx.session import MOST_BLUR, OnnxNetwork, blur, session_options
from reidloop_engine.recipes.named import DEFAULT
from reidloop_engine.runtime import Runtime
from reidloop_engine.search import Vectors
from reidloop_engine.starter.weights import load_starter

BATCH, BATCHES, SINGLES = 16, 6, 30
Embed = Callable[[Pixels], Vectors]


def read(images: ImageSet, indices: Iterable[int]) -> Pixels:
    return np.concatenate([resized(decode(images.read(index)), DEFAULT.network) for index in indices])


def embed_all(network: Embed, images: ImageSet) -> Vectors:
    indices = range(len(images))
    return np.concatenate([network(read(images, indices[at : at + BATCH])) for at in indices[::BATCH]])


def mean_precision(images: ImageSet, for_queries: Vectors, for_gallery: Vectors) -> float:
    queries, gallery = (
        [index for index, label in enumerate(images.labels) if label.split == split]
        for split in ("query", "gallery")
    )
    query_labels, gallery_labels = ([images.labels[index] for index in part] for part in (queries, gallery))
    return score(for_queries[queries], query_labels, for_gallery[gallery], gallery_labels).map


def compare_speed(networks: dict[str, Embed], images: ImageSet) -> None:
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


def file_of(content: bytes) -> Embed:
    """An export, as a device with one core runs it."""
    options = session_options()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options)
    return lambda images: session.run(None, {IMAGES: images})[0]


def compare_files(exact: bytes, rounded: bytes, images: ImageSet) -> None:
    """A crop comes at its own size, so the time includes the file's resizing."""
    crops = [np.asarray(decode(images.read(index)))[None] for index in range(SINGLES)]
    files, taken = [*map(file_of, (exact, rounded))], (list[float](), list[float]())
    for some in np.split(np.arange(SINGLES), BATCHES):
        for file, own in zip(files, taken, strict=True):
            own += [seconds(partial(file, crops[index])) for index in some]
    slow, fast = map(median, taken)
    typer.echo(
        f"\nThe export in 8 bits: {len(rounded) / 2**20:.1f} of {len(exact) / 2**20:.1f} MiB "
        f"({len(rounded) / len(exact):.2f}x), and {1000 * fast:.1f} of {1000 * slow:.1f} ms "
        f"for a crop on one core ({fast / slow:.2f}x)."
    )


def compare_scores(ways: dict[str, Embed], images: ImageSet) -> None:
    """The first is exact. A mixed gallery has every second vector from it."""
    typer.echo("\n| Runtime | mAP | Change (95%) | On an exact gallery | On a mixed one | Blur |")
    typer.echo("|---|---|---|---|---|---|")
    made = {name: embed_all(way, images) for name, way in ways.items()}
    exact = next(iter(made.values()))
    best, is_even = mean_precision(images, exact, exact), np.arange(len(exact))[:, None] % 2 == 0
    for name, vectors in made.items():
        galleries = vectors, exact, np.where(is_even, exact, vectors)
        own, apart, mixed = (mean_precision(images, vectors, gallery) for gallery in galleries)
        ends = change_interval(score_people(images, exact), score_people(images, vectors))
        change = f"{own - best:+.2f} ({ends.low:+.2f} to {ends.high:+.2f})"
        figures = f"{own:.2f} | {change} | {apart:.2f} | {mixed:.2f} | {blur(vectors, exact):.4f}"
        typer.echo(f"| {name} | {figures} |")


def main(
    archives: Annotated[Path, typer.Argument(help="A folder that holds SITE.zip.")],
    cache: Annotated[Path, typer.Option(help="Keeps the ingested site.")],
    site: str = "market",
    weights: Annotated[
        Path | None, typer.Option(exists=True, help="A version, as safetensors. Default: the starter.")
    ] = None,
    scores: Annotated[bool, typer.Option(help="Take the mAP, which is most of the time.")] = True,
) -> None:
    sites = Sites(archives, cache)
    embedder = Embedder.from_bytes(weights.read_bytes()) if weights else load_starter(Pretrained())
    images, graph = sites.open(sites.pack(site, "evaluation")), export_graph(embedder.network)
    exact, rounded = OnnxNetwork(graph, embedder), OnnxNetwork(graph, embedder, int8=True)
    file = to_onnx(graph, embedder, {}, int8=True)
    typer.echo(
        f"{machine.processor()}. Blur on drawn people: {rounded.blur:.4f}; `auto` allows {MOST_BLUR}.\n"
    )
    in_torch = TorchNetwork(embedder, Runtime(torch.device("cpu"), bfloat16=False))
    compare_speed({"torch": in_torch, "onnx": exact, "onnx-int8": rounded}, images)
    compare_files(to_onnx(graph, embedder, {}), file, images)
    if scores:
        compare_scores({"onnx": exact, "onnx-int8": rounded, f"Export, in {BATCH}s": file_of(file)}, images)


if __name__ == "__main__":
    typer.run(main)
