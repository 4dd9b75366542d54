"""What a gallery without images keeps across updates, and what `is_match` means on other people.

python -m benchmarks.search.versions ARCHIVES --cache DIR
"""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import typer

from benchmarks.lifelong import Archives, Cache, short_default
from benchmarks.results import table
from benchmarks.sites import Sites
from benchmarks.stream import Stream
from benchmarks.studies import SITES, UNSEEN
from reidloop_engine.data.image_set import Label
from reidloop_engine.evaluation.calibration import calibrate, strictest
from reidloop_engine.evaluation.evaluate import of_split, score_set
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.search import Vectors

LAST = len(SITES) - 1
RATES = (0.01, 0.001, 0.0001)
GALLERY_SIZES = (10, 100, 1000)


def own(stream: Stream, site: str, version: int) -> Vectors:
    return stream.vectors(stream.model(version), site).value()


def mapped(stream: Stream, site: str, source: int, target: int) -> Vectors:
    hops = [stream.maps(child).value().forward for child in range(source + 1, target + 1)]
    hops += [stream.maps(child).value().backward for child in range(source, target, -1)]
    return reduce(lambda vectors, hop: hop(vectors), hops, own(stream, site, source))


def mapping_rows(stream: Stream) -> Iterator[list[str]]:
    for source, target, sites in ((0, 1, SITES[:2]), (1, 2, SITES), (0, 2, SITES), (1, 0, SITES[:2])):
        for site in sites:
            labels, old, new = stream.labels(site), own(stream, site, source), own(stream, site, target)
            carried = mapped(stream, site, source, target)
            is_old = np.random.default_rng(0).random((len(old), 1)) < 0.5
            before, after = score_set(labels, old).map, score_set(labels, new).map
            ours = score_set(labels, new, carried).map
            others = (
                score_set(labels, new, old).map,
                score_set(labels, mapped(stream, site, target, source), old).map,
                score_set(labels, new, np.where(is_old, carried, new)).map,
            )
            yield [
                *(f"{source + 1} to {target + 1}", site, f"{before:.1f}", f"{after:.1f}"),
                *(f"{ours:.1f} ({ours / after:.1%})", *(f"{score:.1f}" for score in others)),
            ]


def half(stream: Stream, site: str, which: int, vectors: Vectors) -> tuple[list[Label], Vectors]:
    """Every second person."""
    labels = stream.labels(site)
    people = set(sorted({label.person_id for label in labels})[which::2])
    rows = [row for row, label in enumerate(labels) if label.person_id in people]
    return [labels[row] for row in rows], vectors[rows]


def pairs(labels: Sequence[Label], queries: Vectors, gallery: Vectors) -> tuple[Vectors, Vectors]:
    """Each query's scores, with NaN for its own person; and the scores of one person across cameras."""
    (asking, asked), (enrolled, known) = (
        of_split("query", labels, queries),
        of_split("gallery", labels, gallery),
    )
    same_person, same_camera = (
        np.array([one[field] for one in asked])[:, None] == np.array([one[field] for one in known])
        for field in (0, 1)
    )
    scores = asking @ enrolled.T
    return np.where(same_person, np.nan, scores), scores[same_person & ~same_camera]


def threshold_rows(stream: Stream) -> Iterator[list[str]]:
    halves = [half(stream, site, 0, own(stream, site, LAST)) for site in SITES]
    by_site = (calibrate(*of_split("query", *one), *of_split("gallery", *one)) for one in halves)
    calibration = strictest([*filter(None, by_site)])
    assert calibration
    for site, source in [*((site, LAST) for site in (*SITES, *UNSEEN)), (SITES[0], 0)]:
        labels, queries, gallery = (
            stream.labels(site),
            own(stream, site, LAST),
            mapped(stream, site, source, LAST),
        )
        if site in SITES:
            (labels, queries), gallery = half(stream, site, 1, queries), half(stream, site, 1, gallery)[1]
        impostors, genuine = pairs(labels, queries, gallery)
        count = np.isfinite(impostors).sum()
        cells = [
            f"{(impostors >= threshold).sum() / count:.4%} / {(genuine >= threshold).mean():.0%}"
            for threshold in map(calibration.threshold, RATES)
        ]
        alarms, random = impostors >= calibration.threshold(), np.random.default_rng(0)
        for size in GALLERY_SIZES:
            draws = (random.permutation(alarms.shape[1])[:size] for _ in range(50))
            share = np.mean([alarms[:, drawn].any(1).mean() for drawn in draws])
            cells.append(f"{share:.1%}" if size <= alarms.shape[1] else "")
        yield [site if source == LAST else f"{site}, mapped twice", f"{count:,}", *cells]


def main(archives: Archives, cache: Cache) -> None:
    stream = Stream(Sites(archives, cache), SITES, short_default(), Pretrained())
    columns = [
        "Versions",
        "Site",
        "Before",
        "Re-embedded",
        "Mapped",
        "No map",
        "Query mapped back",
        "Half mapped",
    ]
    typer.echo(table(columns, mapping_rows(stream)) + "\n")
    columns = [
        "Site",
        "Pairs",
        *(f"At {rate:.2%}" for rate in RATES),
        *(f"{size:,} items" for size in GALLERY_SIZES),
    ]
    typer.echo(table(columns, threshold_rows(stream)))


if __name__ == "__main__":
    typer.run(main)
