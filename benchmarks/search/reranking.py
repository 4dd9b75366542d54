"""What re-ranking gains and costs: `python -m benchmarks.search.reranking ARCHIVES --cache DIR`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Annotated

import numpy as np
import typer

from benchmarks.embeddings import Embedded, embedded
from benchmarks.results import table
from benchmarks.search.index import SITES
from reidloop_engine.search import Vectors
from reidloop_engine.search.flat import Mask
from reidloop_engine.search.ranking import DEPTH, k_reciprocal

PUBLISHED = partial(k_reciprocal, k1=20, k2=6, own_share=0.3)


def _scores(right: Mask) -> tuple[float, float]:
    """Average precision and rank-1 of one ranking."""
    ranks = np.flatnonzero(right) + 1
    return float(np.mean(np.arange(1, len(ranks) + 1) / ranks)), float(right[0])


def compare(site: Embedded, rerank: Callable[[Vectors, Vectors], Vectors] = k_reciprocal) -> list[float]:
    """mAP and rank-1 before and after, and the median milliseconds. Each query is re-ranked alone.

    As usual, the person's images from the query's camera are in the gallery, and are not scored.
    """
    gallery = Embedded(*(column[site.split == "gallery"] for column in site))
    scores, times = [], []
    for query, person_id, camera, _ in zip(*(column[site.split == "query"] for column in site), strict=True):
        own = gallery.person_id == person_id
        counts = ~own | (gallery.camera != camera)
        if (own & counts).any():
            plain = np.argsort(-gallery.vectors @ query)
            best, began = plain[:DEPTH], perf_counter()
            reranked = best[np.argsort(-rerank(query, gallery.vectors[best]), kind="stable")]
            times.append(perf_counter() - began)
            orders = plain, np.concatenate([reranked, plain[DEPTH:]])
            scores.append([figure for order in orders for figure in _scores(own[order[counts[order]]])])
    return [*(100 * np.mean(scores, axis=0)), 1000 * median(times)]


def main(
    archives: Path, cache: Annotated[Path, typer.Option(help="The cache of benchmarks.lifelong.")]
) -> None:
    """Score each site's queries with and without re-ranking."""
    rows = []
    for name in SITES:
        site = embedded(archives, cache, name)
        before, first_before, after, first_after, milliseconds = compare(site)
        people = site.person_id[(site.split == "gallery") & (site.person_id != "")]
        rows.append(
            [
                name,
                f"{len(people) / len(set(people)):.1f}",
                f"{before:.1f} / {first_before:.1f}",
                f"{after:.1f} / {first_after:.1f}",
                f"{after - before:+.1f}",
                f"{compare(site, PUBLISHED)[2] - before:+.1f}",
                f"{milliseconds:.1f}",
            ]
        )
    typer.echo(
        table(
            [
                "Site",
                "Items a person",
                "mAP / rank-1",
                "Re-ranked",
                "mAP gain",
                "With the paper's settings",
                "ms",
            ],
            rows,
        )
    )


if __name__ == "__main__":
    typer.run(main)
