"""What centring cameras gains, and what it and a false-alarm rate cost.

python -m benchmarks.search.centring ARCHIVES --cache DIR
"""

from collections.abc import Iterator
from functools import partial
from math import inf
from statistics import median
from time import process_time

import numpy as np
import typer

from benchmarks.embeddings import Embedded, embedded
from benchmarks.lifelong import Archives, Cache
from benchmarks.results import table
from benchmarks.search.crowd import Crowd
from benchmarks.search.matches import LEARNED, UNSEEN, as_searched, calibrated_version, indexed, rows_of
from reidloop_engine.data.image_set import Label
from reidloop_engine.evaluation.metrics import score
from reidloop_engine.search import FlatIndex, Vectors
from reidloop_engine.search.flat import Filter
from reidloop_engine.search.index import ExactBlock, Segment
from reidloop_engine.search.profile import ProfiledIndex
from reidloop_services.galleries.index.building import SEGMENT_ITEMS
from reidloop_services.galleries.thresholds import FOR_GROUPING, threshold_for

K, QUERIES = 10, 100


def gains(queries: Embedded, items: Embedded, alike: float) -> list[str]:
    """mAP as it is, with each query's camera given, and with it guessed."""
    index = indexed(items)
    centring, figures = index.profile(True, alike).centring(index), []
    asking, known = ([*map(Label, one.person_id, one.camera)] for one in (queries, items))
    plain = score(queries.vectors, asking, items.vectors, known).map
    centred = centring.view(index) if centring else index
    for cameras in (queries.camera.tolist(), [None] * len(asking)):
        vectors = as_searched(centring, queries.vectors, cameras)
        figures.append(score(vectors, asking, centred.read(index.ids_of(Filter())).vectors, known).map)
    return [f"{plain:.1f}", *(f"{one:.1f} ({one - plain:+.1f})" for one in figures)]


def gain_rows(sites: dict[str, Embedded], alike: float) -> Iterator[list[str]]:
    for name, site in sites.items():
        queries, items = (rows_of(site, site.split == split) for split in ("query", "gallery"))
        yield [name, *gains(queries, items, alike)]
        if len(set(items.camera)) == 1:  # a query's own camera is never scored, so it cannot find itself
            yield [f"{name}, with both cameras enrolled", *gains(queries, site, alike)]


def compressed(items: Embedded) -> ProfiledIndex:
    (whole,), index = indexed(items).blocks, ProfiledIndex()
    for start in range(0, len(whole.ids), SEGMENT_ITEMS):
        rows = np.arange(len(whole.ids))[start : start + SEGMENT_ITEMS]
        part = ExactBlock(whole.ids[rows], whole.labels[:, rows], whole.vectors_at(rows))
        index.replace(start, int(part.ids[-1]), Segment.compress(part))
    return index


def costs(items: Embedded, queries: Vectors, alike: float) -> list[str]:
    """In processor time, which other work on the machine hardly changes."""
    index = compressed(items)

    def search(centre: bool, rate: float | None, vector: Vectors) -> float:
        began, profile = process_time(), index.profile(centre, alike)
        centring = profile.centring(index)
        (query,) = as_searched(centring, vector[None], [None])
        _ = profile.alarm(index, query, rate, Filter(), inf) if rate else profile.calibration(index)
        (centring.view(index) if centring else index).search(query, K, Filter())
        return process_time() - began

    first, plain = search(False, None, queries[0]), median(map(partial(search, False, None), queries))
    survey, alarm = search(False, 0.01, queries[0]), median(map(partial(search, False, 0.01), queries))
    centred = median(map(partial(search, True, None), queries))
    centring = index.profile(True, alike).centring(index)
    assert centring
    ids, view, found = index.ids_of(Filter()), centring.view(index), []
    exact = FlatIndex(ids, view.read(ids).vectors)
    for query in as_searched(centring, queries, [None] * len(queries)):
        found.append(np.isin([one for one, _ in exact.search(query, K)], view.search(query, K, Filter()).ids))
    return [
        *(f"{1000 * plain:.2f}", f"{alarm / plain:.1f}x", f"{centred / plain:.1f}x", f"{np.mean(found):.3f}"),
        *(f"{first:.2f}", f"{survey:.1f}"),
    ]


def made(sites: list[Embedded], count: int) -> Embedded:
    batch = next(Crowd.fitted_to(sites).batches(count // 3))
    rows = slice(count + QUERIES)
    people, cameras = batch.person[rows].astype(str), batch.camera[rows].astype(str)
    split = np.where(np.random.default_rng(0).permutation(len(people)) < QUERIES, "query", "gallery")
    return Embedded(batch.vectors[rows], people, cameras, split)


def main(archives: Archives, cache: Cache, items: int = 2 * SEGMENT_ITEMS) -> None:
    sites = {name: embedded(archives, cache, name) for name in (LEARNED, *UNSEEN)}
    alike = threshold_for(calibrated_version(sites[LEARNED])[0], FOR_GROUPING).threshold
    typer.echo(table(["Site", "As it is", "Camera given", "Camera guessed"], gain_rows(sites, alike)) + "\n")
    rows = []
    for name, site in (("Market", sites[LEARNED]), ("Made", made([*sites.values()], items))):
        enrolled, queries = rows_of(site, site.split == "gallery"), site.vectors[site.split == "query"]
        rows.append(
            [
                f"{name}, {len(enrolled.vectors):,}",
                *costs(enrolled, queries[:: len(queries) // QUERIES], alike),
            ]
        )
    columns = ["Items", "A search, ms", "With a false-alarm rate", "Centred", "Centred recall"]
    typer.echo(table([*columns, "Measuring pairs, s", "Measuring strangers, s"], rows))


if __name__ == "__main__":
    typer.run(main)
