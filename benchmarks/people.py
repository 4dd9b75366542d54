"""How well a gallery groups tracks into people: `python -m benchmarks.people [ARCHIVES --cache DIR]`."""

import tempfile
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from sqlalchemy import select, text, update

from benchmarks.embeddings import Embedded, embedded
from benchmarks.erasure import FILL
from benchmarks.results import table
from reidloop_engine.data.image_set import Label
from reidloop_engine.evaluation.calibration import calibrate
from reidloop_engine.linking.clustering import BATCH, WINDOW, link, link_arrivals
from reidloop_engine.linking.constraints import Certainties, Times, find_successions
from reidloop_engine.linking.similarity import mean_vectors, sum_vectors
from reidloop_engine.search import Ids, Vectors, unit_rows
from reidloop_services.core.context import Context
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.settings import Settings
from reidloop_services.galleries.enrolment import insert_items
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import find_gallery, put_gallery
from reidloop_services.galleries.tables import GalleryItem
from reidloop_services.models.maps import Maps
from reidloop_services.people.grouping import SETTLING, galleries_that_wait, group_a_batch
from reidloop_services.people.tables import Sighting

ABOUT = 50  # people whose visits overlap
YOUNG = 300  # tracks that arrive in the time for which a link may still change
BULK = "Random order, within ten minutes"
MORNING = datetime(2026, 3, 1, 6, tzinfo=UTC)
GENERATED_THRESHOLD = 0.5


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


def as_filmed(tracks: Tracks, seed: int = 0) -> tuple[Tracks, Times]:
    """Someone comes every ten seconds, and passes their cameras while ABOUT others come.

    Each of their tracks in a camera lasts 4 to 12 seconds, and the next begins 0 to 3 seconds later.
    """
    random, times = np.random.default_rng(seed), np.zeros((len(tracks.people), 2))
    for number, person in enumerate(random.permutation(np.unique(tracks.people))):
        for camera in np.unique(tracks.cameras[tracks.people == person]):
            start = 10 * (number + random.uniform(0, ABOUT))
            for track in np.flatnonzero((tracks.people == person) & (tracks.cameras == camera)):
                times[track] = start, start + random.uniform(4, 12)
                start = times[track, 1] + random.uniform(0, 3)
    order = np.argsort(times[:, 1])
    return tracks.at(order), times[order]


def generated(people: int, cameras: int, passes: int, width: int = 384) -> Tracks:
    """Each person passes each camera so often. Two tracks of one person have a cosine of about 0.75."""
    random = np.random.default_rng(0)
    camera, _, person = np.indices((cameras, passes, people)).reshape(3, -1)
    vectors = random.normal(size=(people, width))[person] + random.normal(0, 0.3, (cameras, width))[camera]
    vectors += random.normal(0, 0.5, vectors.shape)
    return Tracks(unit_rows(vectors.astype(np.float32)), camera, person)


def as_regulars(site: Embedded, people: int, passes: int) -> Tracks:
    """A pass is one of a real person's tracks, with noise like that among the images of the site's tracks."""
    random, tracks, named = np.random.default_rng(0), tracks_of(site), site.person_id != ""
    views = np.stack([site.person_id[named], site.camera[named]], axis=1)
    view_of, images = np.unique(views, axis=0, return_inverse=True)[1].ravel(), unit_rows(site.vectors[named])
    sizes = np.bincount(view_of)
    variation = images - (sum_vectors(images, view_of) / sizes[:, None])[view_of]
    chosen = random.choice(np.unique(tracks.people), people, replace=False)
    places = np.concatenate([random.choice(np.flatnonzero(tracks.people == one), passes) for one in chosen])
    passing = tracks.at(random.permutation(places))
    noise = (
        random.normal(size=(len(places), len(images))) @ variation / np.sqrt(max(1, len(images) - len(sizes)))
    )
    return passing._replace(vectors=unit_rows((passing.vectors + noise).astype(np.float32)))


def orders_of_arrival(tracks: Tracks, seconds: Ids) -> dict[str, Ids]:
    return {
        "In the order of time": np.argsort(seconds, kind="stable"),
        "Camera by camera": np.lexsort((seconds, tracks.cameras)),
        "At random": np.random.default_rng(0).permutation(len(seconds)),
    }


def seconds_of_visits(tracks: Tracks) -> Ids:
    """Someone comes every ten seconds, and reaches each camera a minute after the one before."""
    return 10 * tracks.people + 60 * tracks.cameras


def group_in_gallery(context: Context, name: str, tracks: Tracks, seconds: Ids, batch: int) -> Ids:
    """Enrols them under version 1. Each batch is grouped, and its links are final, before the next comes."""
    put_gallery(context, name, GalleryOptions(group_people=True))
    began = [MORNING + timedelta(seconds=one) for one in seconds.tolist()]
    entries = [
        Entry(None, None, f"camera {camera}", moment, moment + timedelta(seconds=15))
        for camera, moment in zip(tracks.cameras, began, strict=True)
    ]
    for start in range(0, len(entries), batch):
        own = slice(start, start + batch)
        with context.db.write() as session:
            gallery = find_gallery(session, name)
            session.execute(update(GalleryItem).values(created_at=datetime.now(UTC) - SETTLING))
            insert_items(
                session, gallery, 1, entries[own], {1: tracks.vectors[own]}, [None] * len(entries[own])
            )
        while galleries_that_wait(context):
            group_a_batch(context, Maps(context.store), gallery.id)
    with context.db.read() as session:
        people = select(Sighting.person).filter_by(gallery_id=gallery.id).order_by(Sighting.item_id)
        return np.array(session.scalars(people).all())


def group(
    tracks: Tracks, threshold: float | None, batch: int, young: int = YOUNG, times: Times | None = None
) -> Ids:
    """As the service does. The `young` latest tracks are linked again, but for each person's first."""
    people = np.zeros(len(tracks.people), np.int64)
    for start in range(0, len(people), batch):
        seen = np.arange(max(0, start - WINDOW), min(start + batch, len(people)))
        is_kept = seen < start - young
        is_kept[np.unique(people[seen], return_index=True)[1]] = True
        kept, (vectors, cameras, _) = is_kept * people[seen], tracks.at(seen)
        moments = np.full((len(seen), 2), np.nan) if times is None else times[seen]
        certain = Certainties(successions=find_successions(cameras, moments))
        numbers = link_arrivals(vectors, cameras, moments, kept, threshold, certain)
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


def measure_generated(people: int) -> str:
    """Through the service's own grouping, on SQLite."""
    visits, rows = generated(people, 3, 1), []
    seconds = seconds_of_visits(visits)
    cases = [
        (f"{people:,} visit once", arrival, visits.at(order), seconds[order], people)
        for arrival, order in orders_of_arrival(visits, seconds).items()
    ]
    for cameras, batch in ((1, 2000), (4, 2000), (4, 100)):
        passing = generated(20, cameras, 100 // cameras).at(np.random.default_rng(0).permutation(2000))
        cases.append(("20 pass 100 times", f"Cameras: {cameras}", passing, 20 * np.arange(2000), batch))
    for who, arrival, tracks, moments, batch in cases:
        with tempfile.TemporaryDirectory() as home:
            context = Context.open(Settings(home=Path(home)), lambda queue, stage_id: None)
            migrate(context.db)
            with context.db.write() as session:
                for statement in (*FILL[:2], f"UPDATE versions SET threshold = {GENERATED_THRESHOLD}"):
                    session.execute(text(statement))
            found = group_in_gallery(context, "g", tracks, moments, batch)
        linked = f"{len(np.unique(_link_at_once(tracks))):,}" if len(found) <= BATCH else ""
        figures = f"{len(np.unique(found)):,}", f"{quality(found, tracks.people).f1:.2f}", linked
        rows.append([who, arrival, f"{batch:,}", f"{len(found):,}", *figures])
    return table(["People", "Arrival", "Batch", "Tracks", "Count", "F1", "Count of training's linking"], rows)


def measure_real(embed: Callable[[str], Embedded], unseen: str) -> str:
    """Group each site's test tracks as they arrive, with no ids or corrections to help."""
    market = embed("market")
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
        ("market, 20 who pass 100 times", "Random order", as_regulars(market, 20, 100), 500),
        *((name, "Visits", as_visits(tracks_of(embed(name))), 50) for name in unseen.split(",")),
    ]
    timed: dict[str, Times] = {}
    for arrival, pieces in (("Visits with times", 1), ("Visits with times, each track cut in two", 2)):
        tracks, timed[arrival] = as_filmed(tracks_of(market, pieces))
        cases.append(("market", arrival, tracks, 200))
    rows = []
    for site, arrival, tracks, batch in cases:
        young = WINDOW if arrival == BULK else YOUNG
        found = quality(group(tracks, threshold, batch, young, timed.get(arrival)), tracks.people)
        at_once = _link_at_once(tracks)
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
    return table([*columns, "F1 of training's linking, all at once"], rows)


def _link_at_once(tracks: Tracks) -> Ids:
    return link(tracks.vectors, tracks.cameras, np.full((len(tracks.people), 2), np.nan))


def _saved(folder: Path, site: str) -> Embedded:
    with np.load(folder / f"{site}.npz") as saved:
        return Embedded(
            saved["vectors"], *(saved[name].astype(str) for name in ("person", "camera", "split"))
        )


def main(
    archives: Annotated[Path | None, typer.Argument()] = None,
    cache: Annotated[Path | None, typer.Option(help="The cache of benchmarks.lifelong.")] = None,
    vectors: Annotated[
        Path | None, typer.Option(help="In place of both: SITE.npz, with vectors, person, camera and split.")
    ] = None,
    unseen: str = "cuhk03,cuhk01,ward",
    people: Annotated[int, typer.Option(help="Of the generated visits.")] = 10_000,
) -> None:
    """Group the tracks of real sites or, given none, generated visits and regulars."""
    if (archives is None) != (cache is None):
        raise typer.BadParameter("Give ARCHIVES and --cache together.")
    if archives and cache:
        typer.echo(measure_real(partial(embedded, archives, cache), unseen))
    else:
        typer.echo(measure_real(partial(_saved, vectors), unseen) if vectors else measure_generated(people))


if __name__ == "__main__":
    typer.run(main)
