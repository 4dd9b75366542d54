"""How well a gallery groups tracks into people: `python -m benchmarks.people ARCHIVES --cache DIR`."""

from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.embeddings import Embedded, embedded
from benchmarks.results import table
from reidloop_engine.data.image_set import Label
from reidloop_engine.evaluation.calibration import calibrate
from reidloop_engine.index import Ids, Vectors
from reidloop_engine.linking.arrivals import BATCH, WINDOW, link_arrivals
from reidloop_engine.linking.grouping import link
from reidloop_engine.linking.neighbours import mean_vectors

ABOUT = 50  # people whose visits overlap
YOUNG = 300  # tracks that arrive in the time for which a link may still change
BULK = "Random order, within ten minutes"


class Tracks(NamedTuple):
    vectors: Vectors
    cameras: Ids
    people: Ids

    def at(self, places: Ids) -> "Tracks":
        return Tracks(self.vectors[places], self.cameras[places], self.people[places])


class Quality(NamedTuple):
    """Over all pairs of tracks."""

    precision: float
    recall: float
    f1: float
    people: float  # those found, for each true one


def tracks_of(site: Embedded, pieces: int = 1) -> Tracks:
    """A track is a person's images in one camera, or one of so many pieces of them."""
    named = site.person_id != ""
    people, cameras = (np.unique(ids[named], return_inverse=True)[1] for ids in (site.person_id, site.camera))
    view = people * (cameras.max() + 1) + cameras
    piece = np.zeros_like(view)
    for own in (np.flatnonzero(view == one) for one in np.unique(view)):
        piece[own] = pieces * np.arange(len(own)) // len(own)
    _, firsts, track_of = np.unique(view * pieces + piece, return_index=True, return_inverse=True)
    return Tracks(mean_vectors(site.vectors[named], track_of), cameras[firsts], people[firsts])


def as_visits(tracks: Tracks, seed: int = 0) -> Tracks:
    """People come one after another, and each one's tracks arrive mixed with those of ABOUT others."""
    random = np.random.default_rng(seed)
    starts = np.argsort(random.permutation(np.unique(tracks.people)))
    own_start = starts[np.unique(tracks.people, return_inverse=True)[1]]
    return tracks.at(np.argsort(own_start + random.uniform(0, ABOUT, len(own_start))))


def group(tracks: Tracks, threshold: float | None, batch: int, young: int = YOUNG) -> Ids:
    """As the service does. The `young` latest tracks are linked again, but for each person's first."""
    people = np.zeros(len(tracks.people), np.int64)
    for start in range(0, len(people), batch):
        seen = np.arange(max(0, start - WINDOW), min(start + batch, len(people)))
        is_kept = seen < start - young
        is_kept[np.unique(people[seen], return_index=True)[1]] = True
        kept, (vectors, cameras, _) = is_kept * people[seen], tracks.at(seen)
        numbers = link_arrivals(vectors, cameras, np.full((len(seen), 2), np.nan), kept, threshold)
        people[seen] = ids = np.where(kept > 0, kept, people.max() + 1 + np.arange(len(seen)))
        lowest, renamed = np.full(len(seen), people.max()), np.arange(people.max() + 1)
        np.minimum.at(lowest, numbers, ids)
        renamed[ids] = lowest[numbers]
        people = renamed[people]
    return people


def quality(found: Ids, truth: Ids) -> Quality:
    def pairs(*columns: Ids) -> int:
        sizes = np.unique(np.stack(columns), axis=1, return_counts=True)[1]
        return int((sizes * (sizes - 1) // 2).sum())

    right, made, true = pairs(found, truth), pairs(found), pairs(truth)
    count = len(np.unique(found)) / len(np.unique(truth))
    return Quality(right / max(made, 1), right / max(true, 1), 2 * right / max(made + true, 1), count)


def threshold_of(site: Embedded) -> float | None:
    """The one that the version gets from this evaluation set."""
    sides = (site.split == "query", site.split == "gallery")
    asking, enrolled = ([Label(one) for one in site.person_id[side]] for side in sides)
    calibration = calibrate(site.vectors[sides[0]], asking, site.vectors[sides[1]], enrolled)
    return calibration.threshold() if calibration else None


def main(
    archives: Path,
    cache: Annotated[Path, typer.Option(help="The cache of benchmarks.lifelong.")],
    unseen: str = "cuhk03,cuhk01,ward",
) -> None:
    """Group each site's test tracks as they arrive, with no times, ids or corrections to help."""
    market = embedded(archives, cache, "market")
    threshold, visits = threshold_of(market), as_visits(tracks_of(market))
    shuffled = visits.at(np.random.default_rng(0).permutation(len(visits.people)))
    first_twenty = visits.at(np.flatnonzero(np.isin(visits.people, np.unique(visits.people)[1:40:2])))
    cases = [
        ("market", "Visits", visits, 50),
        ("market", "All at once", visits, BATCH),
        ("market", BULK, shuffled, 500),
        ("market", "Random order", shuffled, 200),
        ("market", "Camera by camera", visits.at(np.argsort(visits.cameras, kind="stable")), 500),
        ("market", "Visits, each track cut in two", as_visits(tracks_of(market, 2)), 200),
        ("market", "Visits, with no cameras", visits._replace(cameras=0 * visits.cameras), 200),
        (
            "market, one track each",
            "Visits",
            visits.at(np.sort(np.unique(visits.people, return_index=True)[1])),
            50,
        ),
        ("market, the half not tuned on", "Visits", visits.at(np.flatnonzero(visits.people % 2)), 50),
        ("market, 20 of that half", "Visits", first_twenty, 1),
        *(
            (name, "Visits", as_visits(tracks_of(embedded(archives, cache, name))), 50)
            for name in unseen.split(",")
        ),
    ]
    rows = []
    for site, arrival, tracks, batch in cases:
        found = quality(group(tracks, threshold, batch, WINDOW if arrival == BULK else YOUNG), tracks.people)
        at_once = link(tracks.vectors, tracks.cameras, np.full((len(tracks.people), 2), np.nan))
        rows.append(
            [
                site,
                arrival,
                f"{batch}",
                f"{len(tracks.people):,} / {len(np.unique(tracks.people))}",
                *(f"{figure:.2f}" for figure in found[:3]),
                f"{found.people - 1:+.0%}",
                f"{quality(at_once, tracks.people).f1:.2f}",
            ]
        )
    columns = ["Site", "Arrival", "Batch", "Tracks / people", "Precision", "Recall", "F1", "Count"]
    typer.echo(table([*columns, "F1 of training's linking, all at once"], rows))


if __name__ == "__main__":
    typer.run(main)
