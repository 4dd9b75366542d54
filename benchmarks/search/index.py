"""A gallery's index against faiss's flat one: `python -m benchmarks.search.index ARCHIVES --cache DIR`."""

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated, NamedTuple

import faiss
import numpy as np
import psutil
import typer

from benchmarks.embeddings import Embedded, embedded
from benchmarks.results import table
from benchmarks.search.crowd import CAMERAS, RECIPE, Crowd
from benchmarks.search.vector_service import GALLERY, VectorService, as_photo
from benchmarks.speed.measuring import in_a_new_process, seconds
from reidloop_engine.search import FlatIndex, Ids, Vectors
from reidloop_engine.search.flat import Filter, Mask, encode_labels
from reidloop_engine.search.index import ExactBlock, GalleryIndex, Segment
from reidloop_engine.search.ranking import Ranking
from reidloop_services.core.settings import Settings
from reidloop_services.galleries.enrolment import enrol
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.index.building import maintain_indexes
from reidloop_services.galleries.personal_data import expire_gallery_items
from reidloop_services.galleries.search import Filters
from reidloop_services.galleries.service import get_gallery

SITES = ("market", "cuhk03", "viper", "cuhk01", "ward")
K, QUERIES, TIMED_BASELINES = 10, 300, 25
PEOPLE_PER_BATCH, ENROLLERS, ENROLMENTS = 2000, 4, 400
START, STEP = datetime(2026, 1, 1, tzinfo=UTC), timedelta(seconds=1)


class Filled(NamedTuple):
    queries: Vectors
    sought: Ids  # each query's person
    cameras: Ids  # each item's


def fill(service: VectorService, crowd: Crowd, flat: faiss.Index, items: int) -> Filled:
    """Row n of the flat index is item n + 1, captured n seconds in."""
    queries, sought, cameras, random = [], [], [], np.random.default_rng(1)
    for batch in crowd.batches(PEOPLE_PER_BATCH):
        left_out = random.choice(
            batch.passage[-1], min(QUERIES, 1 + QUERIES * 10_000 // items), replace=False
        )
        queries.append(batch.vectors[np.searchsorted(batch.passage, left_out)])
        sought.append(batch.person[np.searchsorted(batch.passage, left_out)])
        rows = np.flatnonzero(~np.isin(batch.passage, left_out))[: items - flat.ntotal]
        labels = enumerate(zip(batch.person[rows].tolist(), batch.camera[rows].tolist(), strict=True))
        first = START + flat.ntotal * STEP
        service.add(
            [(str(one), str(camera), first + n * STEP) for n, (one, camera) in labels], batch.vectors[rows]
        )
        flat.add(batch.vectors[rows])
        cameras.append(batch.camera[rows])
        if flat.ntotal == items:
            break
    chosen = random.permutation(sum(map(len, queries)))[:QUERIES]
    return Filled(np.concatenate(queries)[chosen], np.concatenate(sought)[chosen], np.concatenate(cameras))


def _milliseconds(work: Callable[[Vectors], object], queries: Vectors) -> float:
    return 1000 * median(seconds(partial(work, query)) for query in queries)


def _compare(
    service: VectorService, flat: faiss.Index, queries: Vectors, wanted: Filters, kept: Mask
) -> list[str]:
    """The baseline is handed its filter as a finished bitmap; the index evaluates its own."""
    bitmap = np.packbits(kept, bitorder="little")
    only = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap))  # type: ignore[call-arg, arg-type]
    stored = faiss.rev_swig_ptr(flat.get_xb(), flat.ntotal * flat.d).reshape(-1, flat.d)  # type: ignore[attr-defined]
    truth = faiss.knn(queries, stored if kept.all() else stored[kept], K, faiss.METRIC_INNER_PRODUCT)[1]
    baseline = _milliseconds(
        lambda query: flat.search(query[None], K, params=None if kept.all() else only),
        queries[:TIMED_BASELINES],
    )
    found = [service.search(query, K, wanted) for query in queries]
    pairs = zip(found, np.flatnonzero(kept)[truth] + 1, strict=True)
    recall = np.mean([np.isin(exact, [one.item_id for one in matches]).mean() for matches, exact in pairs])
    error = max(
        abs(one.score - stored[one.item_id - 1] @ query)
        for matches, query in zip(found, queries, strict=True)
        for one in matches
    )
    with service.index() as index:
        alone = _milliseconds(lambda query: index.search(query, K, wanted), queries)
    whole = _milliseconds(lambda query: service.search(query, K, wanted), queries)
    return [
        f"{baseline:.1f}",
        f"{alone:.2f} ({baseline / alone:.1f}x)",
        f"{whole:.2f}",
        f"{recall:.3f}",
        f"{error:.4f}",
    ]


def _restart(settings: Settings, query: Vectors) -> tuple[float, float]:
    """Seconds to the first answer, and the gigabytes that the process grew by."""
    service, before = VectorService(settings), psutil.Process().memory_info().rss
    took = seconds(lambda: service.search(query, K, Filters()))
    return took, (psutil.Process().memory_info().rss - before) / 1e9


def _recall_on(sites: Sequence[Embedded]) -> str:
    """A check on the made vectors."""
    vectors, is_query = (
        np.concatenate(one) for one in zip(*((s.vectors, s.split == "query") for s in sites), strict=True)
    )
    exact, index = FlatIndex(np.flatnonzero(~is_query), vectors[~is_query]), GalleryIndex()
    labels = encode_labels([(None, None, None)] * len(exact.ids))
    index.replace(0, 0, Segment.compress(ExactBlock(exact.ids, labels, exact.vectors)))
    shares = [
        np.isin([*dict(exact.search(query, K))], index.search(query, K, Filter()).ids).mean()
        for query in vectors[is_query]
    ]
    return (
        f"On the {len(exact.ids):,} real gallery embeddings themselves, recall@{K} is {np.mean(shares):.3f}."
    )


def _enrolments_a_second(service: VectorService, vector: Vectors) -> float:
    def add(_: int) -> None:
        enrol(service.models, GALLERY, [Entry(as_photo(vector), "someone")])

    with ThreadPoolExecutor(ENROLLERS) as pool:
        return ENROLMENTS / seconds(lambda: [*pool.map(add, range(ENROLMENTS))])


def measure(sites: Sequence[Embedded], settings: Settings, items: int) -> None:
    service, crowd = VectorService(settings), Crowd.fitted_to(sites)
    service.create()
    flat = faiss.IndexFlatIP(len(crowd.mean))
    queries, _, cameras = fill(service, crowd, flat, items)
    typer.echo(f"{items:,} vectors of {flat.d} dimensions. {RECIPE}\n{_recall_on(sites)}\n")

    built = seconds(service.build_index)
    restarted, gigabytes = in_a_new_process(partial(_restart, settings, queries[0]))
    rows, hundredth = np.arange(items), items // 100
    cases = {
        "None": (Filters(), rows >= 0),
        f"One camera in {CAMERAS}": (Filters(camera="0"), cameras == 0),
        "1% of the time": (Filters(captured_before=START + hundredth * STEP), rows < hundredth),
        "30% of the time": (Filters(captured_before=START + 30 * hundredth * STEP), rows < 30 * hundredth),
    }
    columns = [
        "Filter",
        "Flat, ms",
        "Index, ms",
        "With the database, ms",
        f"Recall@{K}",
        "Largest score error",
    ]
    typer.echo(
        table(columns, ([name, *_compare(service, flat, queries, *case)] for name, case in cases.items()))
    )

    def search_with(filters: Filters, ranking: Ranking | None = None) -> str:
        return f"{_milliseconds(lambda query: service.search(query, K, filters, ranking), queries):.1f} ms"

    def chore(*steps: Callable[[], object]) -> str:
        return f"{1000 * sum(median(seconds(step) for _ in range(5)) for step in steps):.1f} ms"

    context = service.models.context
    figures = {
        "Building the index": f"{built:.1f} s",
        "A new process's first answer": f"{restarted:.2f} s ({built / restarted:.0f}x sooner)",
        "Its growth in memory": f"{gigabytes:.2f} GB (flat: {4 * items * flat.d / 1e9:.2f} GB)",
        "A search of one person's items": search_with(Filters(person_id="7")),
        "A search grouped by person": search_with(Filters(), Ranking(group_by_person=True)),
        "A re-ranked search": search_with(Filters(), Ranking(rerank=True)),
        "The gallery's view": chore(partial(get_gallery, context, GALLERY)),
        "The sweeper's look at it": chore(
            partial(expire_gallery_items, context), partial(maintain_indexes, context)
        ),
        f"Enrolments a second, {ENROLLERS} threads": f"{_enrolments_a_second(service, queries[0]):.0f}",
    }
    typer.echo("\n" + table(["Without the network", "Figure"], map(list, figures.items())))


def main(
    archives: Path,
    cache: Annotated[Path, typer.Option(help="The cache of benchmarks.lifelong.")],
    items: Annotated[int, typer.Option(min=20_000)] = 1_000_000,
    database_url: Annotated[str | None, typer.Option(help="An empty PostgreSQL database.")] = None,
) -> None:
    """Build, store, load and search the index of one gallery, in a temporary installation."""
    sites = [embedded(archives, cache, site) for site in SITES]
    with tempfile.TemporaryDirectory() as home:
        measure(sites, Settings(home=Path(home), database_url=database_url, s3_endpoint=None), items)


if __name__ == "__main__":
    typer.run(main)
