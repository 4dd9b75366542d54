"""How well a gallery notices a changed camera: `python -m benchmarks.drift ARCHIVES --cache DIR`."""

import csv
import io
import tempfile
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from sqlalchemy import text

from benchmarks.cache import Stage
from benchmarks.changes import CHANGES, NEVER_TUNED_ON, TUNED_ON, night
from benchmarks.erasure import FILL
from benchmarks.results import table
from reidloop_engine.data.image_set import Label
from reidloop_engine.data.images import decode, resized
from reidloop_engine.evaluation.metrics import score
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.onnx.graph import export_graph
from reidloop_engine.onnx.session import OnnxNetwork
from reidloop_engine.recipes.named import DEFAULT
from reidloop_engine.search import Vectors
from reidloop_engine.search.drift import shift_between
from reidloop_engine.search.map_fitting import fit_map
from reidloop_engine.starter.weights import load_starter
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import new_id
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.settings import Settings
from reidloop_services.galleries.drift import describe_cameras, watch_cameras
from reidloop_services.galleries.enrolment import insert_items
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import find_gallery, put_gallery
from reidloop_services.models.maps import Maps

SITES = ("market", "cuhk03", "viper", "cuhk01", "ward")  # The constants were chosen on the first three.
TRACKS, CHANGED = 300, 100  # of a camera; the last ones are also embedded as a change leaves them
LAST = slice(-CHANGED, None)
STEP = 50  # tracks between two checks
SHUFFLES, COSTLY = 3, 10
MONDAY, NIGHT = datetime(2026, 3, 2, tzinfo=UTC), (20, 24)


@cache
def _rows(path: Path) -> list[dict[str, str]]:
    """Give the training split where that has enough people, and otherwise all."""
    with zipfile.ZipFile(path) as archive:
        rows = [*csv.DictReader(io.StringIO(archive.read("manifest.csv").decode()))]
    training = [row for row in rows if row["split"] == "train"]
    return training if len({row["person_id"] for row in training}) > 400 else rows


@dataclass(frozen=True)
class Footage:
    """The starter's vectors of the sites' cameras. One crop stands for a track."""

    archives: Path
    cache: Path
    weights: Path | None = None  # in place of the starter's

    def tracks(self, site: str) -> dict[str, list[tuple[str, str]]]:
        """Each camera's people and paths. Someone passes again only where a camera has too few people."""
        passes, cameras = Counter[tuple[str, str]](), defaultdict(list)
        for row in _rows(self.archives / f"{site}.zip"):
            passes[view := (row["camera"], row["person_id"])] += 1
            cameras[row["camera"]].append((passes[view], row["person_id"], row["path"]))
        return {name: [one[1:] for one in sorted(own)[:TRACKS]] for name, own in sorted(cameras.items())}

    def regulars(self, site: str, camera: str) -> list[Vectors]:
        """Up to 20 crops of each of the five people whom the camera saw most."""
        paths = defaultdict(list)
        for row in _rows(self.archives / f"{site}.zip"):
            if row["camera"] == camera:
                paths[row["person_id"]].append(row["path"])
        return [self.vectors(site, own[:20]) for own in sorted(paths.values(), key=len)[-5:]]

    def vectors(self, site: str, paths: list[str], change: str | None = None) -> Vectors:
        def embed() -> Vectors:
            with zipfile.ZipFile(self.archives / f"{site}.zip") as archive:
                images = [decode(archive.read(path)) for path in paths]
            if change:
                images = [*map((CHANGES | {"night": night})[change], images)]
            pixels = np.concatenate([resized(image, DEFAULT.network) for image in images])
            return np.concatenate([self._network(pixels[at : at + 4]) for at in range(0, len(pixels), 4)])

        name = "drift" if self.weights is None else f"drift-{zlib.crc32(self.weights.read_bytes())}"
        return Stage(self.cache, name, (site, paths, change), embed).value()

    @cached_property
    def _network(self) -> OnnxNetwork:
        graph = Stage(self.cache, "graph", DEFAULT.network, lambda: export_graph(DEFAULT.network)).value()
        embedder = (
            Embedder.from_bytes(self.weights.read_bytes()) if self.weights else load_starter(Pretrained())
        )
        return OnnxNetwork(graph, embedder, int8=True)

    def all_of(self, site: str, camera: str, part: slice = slice(None), change: str | None = None) -> Vectors:
        return self.vectors(site, [path for _, path in self.tracks(site)[camera][part]], change)

    def cost(self, site: str, camera: str, change: str) -> float:
        """The mAP that the camera's last tracks lose as queries among the other cameras' tracks."""
        labels = {name: [Label(person, name) for person, _ in own] for name, own in self.tracks(site).items()}
        others = [name for name in labels if name != camera]
        gallery = np.concatenate([self.all_of(site, name) for name in others])
        before, after = (
            score(
                queries, labels[camera][LAST], gallery, [one for name in others for one in labels[name]]
            ).map
            for queries in (self.all_of(site, camera)[LAST], self.all_of(site, camera, LAST, change))
        )
        return before - after


class Shift(NamedTuple):
    """Tracks that arrive evenly over some hours of a day."""

    vectors: Vectors
    day: int
    hours: tuple[int, int] = (8, 18)


@dataclass
class Service:
    """The service's own checks, on SQLite. No track has a person id."""

    context: Context

    def named_after(self, first: Sequence[Shift], later: Sequence[Shift]) -> int | None:
        """Give the number of later tracks at which a new gallery names its camera, if it does."""
        put_gallery(self.context, name := new_id(), GalleryOptions())
        sent = -sum(len(shift.vectors) for shift in first)
        for vectors, day, hours in (*first, *later):
            times = [MONDAY + timedelta(day, hours=hour) for hour in np.linspace(*hours, len(vectors), False)]
            for start in range(0, len(vectors), STEP):
                entries = [Entry(None, None, "camera", time) for time in times[start : start + STEP]]
                with self.context.db.write() as session:
                    gallery, made = find_gallery(session, name), {1: vectors[start : start + STEP]}
                    insert_items(session, gallery, 1, entries, made, [None] * len(entries))
                if (sent := sent + len(entries)) > 0:
                    watch_cameras(self.context, Maps(self.context.store), gallery.id)
                    if describe_cameras(self.context, name).items[0].drifted:
                        return sent
        return None


def measure_changes(service: Service, footage: Footage) -> str:
    """Each change hits one camera of each site, after a first day and an unchanged second."""
    rows = []
    for turn, change in enumerate(CHANGES):
        cells = []
        for site in SITES:
            camera = (cameras := [*footage.tracks(site)])[turn % len(cameras)]
            usual = footage.all_of(site, camera)[:-CHANGED]
            before = [Shift(usual[:CHANGED], 0), Shift(usual[CHANGED:], 1)]
            named = service.named_after(before, [Shift(footage.all_of(site, camera, LAST, change), 7)])
            cells.append((footage.cost(site, camera, change), named))
        rows.append((change, cells))
    lines = [
        [change, *(f"{cost:.1f}, {named or 'never'}" for cost, named in cells)] for change, cells in rows
    ]
    totals = [
        [
            f"{kind}, {size}",
            _share(
                named
                for change, cells in rows
                if change in changes
                for cost, named in cells
                if (cost >= COSTLY) == is_costly
            ),
        ]
        for size, is_costly in ((f"costing {COSTLY} mAP or more", True), ("costing less", False))
        for kind, changes in (("Tuned on", TUNED_ON), ("Never tuned on", NEVER_TUNED_ON))
    ]
    by_site = table(["mAP lost, and tracks until it is named", *SITES], lines)
    return f"{by_site}\n\n{table(['Changes', 'Named'], totals)}"


def unchanged_cases(footage: Footage) -> Iterator[tuple[str, list[Shift], list[Shift]]]:
    random = np.random.default_rng(0)
    for site in SITES:
        for camera in footage.tracks(site):
            usual = footage.all_of(site, camera)
            orders = [("People as published", usual), ("People as published", usual[::-1])]
            orders += (("People shuffled", random.permutation(usual)) for _ in range(SHUFFLES))
            for case, own in orders:
                yield case, [Shift(own[:CHANGED], 0)], [Shift(own[CHANGED:-CHANGED], 1), Shift(own[LAST], 7)]
            if site == "market":
                for count in (1, 2, 3, 5):
                    passes = np.concatenate(footage.regulars(site, camera)[-count:])
                    few = random.permutation(np.resize(passes, usual[LAST].shape))
                    yield "A week of one to five people", [Shift(usual[LAST], 0)], [Shift(few, 7)]
                    yield "A first day of one to five people", [Shift(few, 0)], [Shift(usual[LAST], 7)]
        camera = next(iter(footage.tracks(site)))
        usual, dark = (
            footage.all_of(site, camera),
            footage.all_of(site, camera, slice(-2 * CHANGED, None), "night"),
        )
        for count in (0, 10, 30, CHANGED):
            first = [Shift(usual[:CHANGED], 0), Shift(dark[:count], 0, NIGHT)]
            yield "Day and night", first, [Shift(usual[CHANGED:-CHANGED], 1), Shift(dark[LAST], 1, NIGHT)]


def across_versions(footage: Footage, later: Footage) -> str:
    """Give the drift of unchanged cameras whose first day is mapped to a version that learned Market."""
    between = slice(CHANGED, -CHANGED)
    old = np.concatenate([footage.all_of("market", one)[between] for one in footage.tracks("market")])
    new = np.concatenate([later.all_of("market", one, between) for one in footage.tracks("market")])
    forward, rows = fit_map(old, new), []
    for site in SITES:
        pairs = [
            (footage.all_of(site, one)[:CHANGED], later.all_of(site, one, LAST))
            for one in footage.tracks(site)
        ]
        rows.append([site, ", ".join(f"{shift_between(forward(first), last):.2f}" for first, last in pairs)])
    return table(["Site", "Each camera's drift, before the allowance for the map"], rows)


def _share(outcomes: Iterable[int | None]) -> str:
    named = [one is not None for one in outcomes]
    return f"{sum(named)} of {len(named)}"


def main(
    archives: Path,
    cache: Annotated[Path, typer.Option(help="Keeps the vectors.")],
    later: Annotated[
        Path | None, typer.Option(help="The weights of the starter's child, which learned Market.")
    ] = None,
) -> None:
    """Send changed and unchanged cameras to galleries, and count those that are named."""
    footage, outcomes = Footage(archives, cache), defaultdict(list)
    with tempfile.TemporaryDirectory() as home:
        service = Service(Context.open(Settings(home=Path(home)), lambda queue, stage_id: None))
        migrate(service.context.db)
        with service.context.db.write() as session:
            for statement in FILL[:2]:
                session.execute(text(statement))
        typer.echo(measure_changes(service, footage) + "\n")
        for case, first_day, rest in unchanged_cases(footage):
            outcomes[case].append(service.named_after(first_day, rest))
    typer.echo(table(["Unchanged cameras", "Named"], ([case, _share(own)] for case, own in outcomes.items())))
    if later:
        typer.echo("\n" + across_versions(footage, Footage(archives, cache, later)))


if __name__ == "__main__":
    typer.run(main)
