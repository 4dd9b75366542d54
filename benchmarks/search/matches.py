"""The rates that searches reach, on strangers who took no part in the calibration.

python -m benchmarks.search.matches ARCHIVES --cache DIR
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from math import inf
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.embeddings import Embedded, embedded, embedded_by_export
from benchmarks.lifelong import Archives, Cache
from benchmarks.results import table
from reidloop_engine.data.image_set import Label
from reidloop_engine.evaluation.calibration import calibrate
from reidloop_engine.search import Vectors, unit_rows
from reidloop_engine.search.centring import Centring
from reidloop_engine.search.flat import Filter, digest_of, encode_labels
from reidloop_engine.search.index import ExactBlock
from reidloop_engine.search.profile import ProfiledIndex
from reidloop_services.galleries.thresholds import FOR_GROUPING, FOR_SEARCH, Rates, Searched, threshold_for
from reidloop_services.models.tables import Version

LEARNED, UNSEEN = "market", ("cuhk03", "cuhk01", "ward")
ASKED = FOR_SEARCH, Rates(false_alarm_rate=0.01), Rates(false_match_rate=0.001)
# For each size: how many galleries are drawn, and how many strangers search each.
DRAWS = {100: (30, 120), 500: (10, 300), 1000: (10, 300), 5000: (5, 600), 15_000: (5, 600)}
SIZES = {
    "market": (100, 1000, 15_000),
    "cuhk03": (100, 1000, 5000),
    "cuhk01": (100, 1000),
    "ward": (100, 500),
}
STRANGERS_SHARE, SOUGHT_SHARE = 0.2, 0.3  # of the people; and as many searches for the enrolled, per stranger


class Case(NamedTuple):
    name: str
    track_queries: bool = False
    track_items: bool = False
    centred: bool = False
    ids: bool = True
    new_camera: bool = False  # the queries', of which the gallery holds nothing


CASES = (
    Case("Images"),
    Case("Tracks among images", track_queries=True),
    Case("Tracks", track_queries=True, track_items=True),
    Case("Images, centred", centred=True),
    Case("Images, from a new camera", new_camera=True),
    Case("Images, no ids", ids=False),
    Case("Images, no ids, centred", ids=False, centred=True),
)


def rows_of(site: Embedded, rows: np.ndarray) -> Embedded:
    return Embedded(*(column[rows] for column in site))


def as_tracks(site: Embedded) -> Embedded:
    """One vector for all of a person's images in one camera."""
    site = rows_of(site, site.person_id != "")
    passages = np.char.add(np.char.add(site.person_id, "/"), site.camera)
    _, firsts, owners = np.unique(passages, return_index=True, return_inverse=True)
    sums = np.zeros((len(firsts), site.vectors.shape[1]), np.float32)
    np.add.at(sums, owners, site.vectors)
    return rows_of(site, firsts)._replace(vectors=unit_rows(sums))


def indexed(items: Embedded, ids: bool = True) -> ProfiledIndex:
    labels = ((person if ids else None, camera, None) for person, camera in zip(*items[1:3], strict=True))
    index = ProfiledIndex()
    index.append(ExactBlock(1 + np.arange(len(items.vectors)), encode_labels(labels), items.vectors))
    return index


def as_searched(centring: Centring | None, queries: Vectors, cameras: Sequence[str | None]) -> Vectors:
    return np.array([*map(centring.query, queries, map(digest_of, cameras))]) if centring else queries


def calibrated_version(site: Embedded) -> tuple[Version, np.ndarray]:
    """On every second person, who are given too."""
    people = np.unique(site.person_id)[::2]
    halves = (
        rows_of(site, np.isin(site.person_id, people) & (site.split == one)) for one in ("query", "gallery")
    )
    (queries, asking), (gallery, enrolled) = ((one.vectors, [*map(Label, *one[1:3])]) for one in halves)
    calibration = calibrate(queries, asking, gallery, enrolled)
    assert calibration
    return Version(threshold=calibration.threshold(), calibration=asdict(calibration)), people


def try_gallery(
    version: Version, case: Case, items: Embedded, strangers: Embedded, sought: Embedded
) -> list[float]:
    """For each of ASKED: the rate reached, the share missed, and whether the reply says `calibrated`.

    Then the share of pairs that the version's own threshold lets through. Someone is found if an item of
    theirs from another camera is a match.
    """
    index = indexed(items, case.ids)
    profile = index.profile(case.centred, threshold_for(version, FOR_GROUPING).threshold)
    centring = profile.centring(index)
    enrolled = (centring.view(index) if centring else index).read(index.ids_of(Filter())).vectors
    queries = Embedded._make(np.concatenate(columns) for columns in zip(strangers, sought, strict=True))
    vectors = as_searched(centring, queries.vectors, queries.camera.tolist())
    alien, known = np.split(vectors @ enrolled.T, [len(strangers.vectors)])
    own = (sought.person_id[:, None] == items.person_id) & (sought.camera[:, None] != items.camera)
    best_own, figures = np.where(own, known, -inf).max(axis=1), []
    for rates in ASKED:
        asking = vectors if rates.false_alarm_rate else vectors[:1]  # the others share one threshold
        verdicts = [
            threshold_for(version, rates, Searched(index, profile, one, Filter(), inf)) for one in asking
        ]
        thresholds = np.resize(np.array([one.threshold for one in verdicts]), len(vectors))
        false = alien >= thresholds[: len(alien), None]
        missed = (best_own < thresholds[len(alien) :])[own.any(axis=1)]
        reached = false.any(axis=1) if rates.false_alarm_rate else false
        figures += [reached.mean(), missed.mean(), verdicts[0].calibrated]
    return [*figures, (strangers.vectors @ items.vectors.T >= (version.threshold or 1)).mean()]


def trials(
    version: Version, used: np.ndarray, site: Embedded, case: Case, size: int
) -> Iterator[list[float]]:
    """No stranger is enrolled, or among the people whom the version `used`."""
    random, (draws, searches) = np.random.default_rng(size), DRAWS[size]
    asking, pool = (as_tracks(site) if tracks else site for tracks in (case.track_queries, case.track_items))
    if case.new_camera:
        is_first = site.camera == min(site.camera)
        asking, pool = rows_of(site, is_first), rows_of(site, ~is_first)
    people = np.unique(site.person_id[site.person_id != ""])

    def some(among: Embedded, allowed: np.ndarray, count: float) -> Embedded:
        return rows_of(among, random.permutation(np.flatnonzero(allowed))[: int(count)])

    for _ in range(draws):
        absent = random.choice(np.setdiff1d(people, used), int(STRANGERS_SHARE * len(people)), replace=False)
        items = some(pool, ~np.isin(pool.person_id, absent), size)
        if len(items.vectors) == size:
            strangers = some(asking, np.isin(asking.person_id, absent), searches)
            present = np.isin(asking.person_id, items.person_id[items.person_id != ""])
            yield try_gallery(version, case, items, strangers, some(asking, present, SOUGHT_SHARE * searches))


def _cell(figures: np.ndarray, digits: int) -> str:
    reached, missed, calibrated = figures
    return f"{reached:.{digits}%}{'' if calibrated > 0.5 else '*'} / {missed:.0%}"


def main(
    archives: Archives,
    cache: Cache,
    weights: Annotated[
        Path | None, typer.Option(exists=True, help="A version that has learned Market, as safetensors.")
    ] = None,
) -> None:
    """Each cell is the rate reached and the share missed. A star marks `calibrated: false`."""
    embed = partial(embedded_by_export, weights) if weights else embedded
    sites = {name: embed(archives, cache, name) for name in (LEARNED, *UNSEEN)}
    (version, used), alarms, pairs = calibrated_version(sites[LEARNED]), [], []
    for name, site in sites.items():
        for case, size in ((case, size) for case in CASES for size in SIZES[name]):
            if drawn := np.array(
                [*trials(version, used if name == LEARNED else used[:0], site, case, size)]
            ).tolist():
                mean, (lowest, highest) = (
                    np.mean(drawn, axis=0),
                    np.quantile(np.array(drawn)[:, 0], [0.1, 0.9]),
                )
                cells = _cell(mean[:3], 1), f"{lowest:.1%} to {highest:.1%}", _cell(mean[3:6], 2)
                alarms.append([name, case.name, f"{size:,}", *cells])
                if size == SIZES[name][1] and not (case.track_queries or case.track_items):
                    pairs.append([name, case.name, _cell(mean[6:9], 3), f"{mean[9]:.3%}"])
    columns = ["Site", "Searches", "Items", "Asking for 5%", "In 8 of 10 galleries", "Asking for 1%"]
    typer.echo(table(columns, alarms) + "\n")
    typer.echo(table(["Site", "Searches", "Asking for 0.1% of pairs", "With the version's threshold"], pairs))


if __name__ == "__main__":
    typer.run(main)
