"""Twelve small sites in turn, cut from three data sets by people and cameras.

python -m benchmarks.twelve ARCHIVES --cache DIR [--recipe R]
"""

import csv
import io
import zipfile
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import typer

from benchmarks.cache import Stage
from benchmarks.estimate import along
from benchmarks.lifelong import Archives, Cache, load_recipe
from benchmarks.results import table
from benchmarks.sites import Sites
from benchmarks.stream import Stream
from reidloop.cli.uploads import Overrides
from reidloop_engine.networks.pretrained import Pretrained

BRIEF = ["network.height=84", "network.width=42", "train.steps=24", "style.steps=24", "memory.people=40"]


class Cut(NamedTuple):
    source: str
    part: int  # of its people
    parts: int
    cameras: tuple[str, ...] = ("1", "2")

    @property
    def name(self) -> str:
        return f"{self.source}-{self.part}"


# Market comes first and never again, so that nine updates can only forget it.
CUTS = [
    *(Cut("market", part, 3, cameras) for part, cameras in enumerate([("1", "2"), ("3", "6"), ("4", "5")])),
    *(
        cut
        for turn in range(3)
        for cut in (Cut("cuhk03", 2 * turn, 6), Cut("viper", turn, 3), Cut("cuhk03", 2 * turn + 1, 6))
    ),
]


def write_site(archives: Path, cut: Cut, target: Path) -> None:
    """Market's sites share their test people, since each has cameras of its own."""
    with zipfile.ZipFile(archives / f"{cut.source}.zip") as whole, zipfile.ZipFile(target, "w") as site:
        rows = list(csv.DictReader(io.TextIOWrapper(whole.open("manifest.csv"))))
        kept = []
        for is_train in (True, False):
            own = [row for row in rows if (row["split"] == "train") == is_train]
            people = sorted({row["person_id"] for row in own})
            if is_train or cut.source != "market":
                people = people[
                    len(people) * cut.part // cut.parts : len(people) * (cut.part + 1) // cut.parts
                ]
            kept += [row for row in own if row["person_id"] in people and row["camera"] in cut.cameras]
        for row in kept:
            site.writestr(row["path"], whole.read(row["path"]))
        writer = csv.DictWriter(manifest := io.StringIO(), list(rows[0]))
        writer.writeheader()
        writer.writerows(kept)
        site.writestr("manifest.csv", manifest.getvalue())


def update_seconds(stream: Stream, number: int) -> tuple[float, float]:
    """Processor time with one worker, and with a worker for each evaluation set."""
    model = stream.model(number)
    alone: list[Stage[Any]] = [
        stream.style(number),
        model,
        stream.maps(number),
        stream.memory(number),
        stream.audit(number),
    ]
    rest = sum(stage.cost().processor_seconds for stage in alone)
    sets = [stream.vectors(model, site).cost().processor_seconds for site in stream.order[: number + 1]]
    return rest + sum(sets), rest + max(sets)


def main(
    archives: Archives,
    cache: Cache,
    recipe: str = "default",
    assignments: Overrides = None,
    costs: bool = False,
) -> None:
    (folder := cache / "twelve").mkdir(parents=True, exist_ok=True)
    for cut in CUTS:
        if not (target := folder / f"{cut.name}.zip").exists():
            write_site(archives, cut, target.with_suffix(".part"))
            target.with_suffix(".part").rename(target)
    order = [cut.name for cut in CUTS]
    stream = Stream(
        Sites(folder, cache), order, load_recipe(recipe, [*BRIEF, *(assignments or [])]), Pretrained()
    )
    first = [stream.scores(stream.model(number), order[0]).value().map for number in range(len(order))]
    typer.echo(
        table(
            ["After", f"mAP on {order[0]}"],
            ([site, f"{score:.1f}"] for site, score in zip(order, first, strict=True)),
        )
    )
    typer.echo(along(stream, 1))
    last = [stream.scores(stream.model(len(order) - 1), site).value().map for site in order]
    typer.echo(
        f"\nThe first site ends {max(first) - first[-1]:.1f} below its best. Seen-Avg is {fmean(last):.1f}."
    )
    if costs:
        for workers, third, twelfth in zip(
            ("one worker", "a worker for each set"),
            update_seconds(stream, 2),
            update_seconds(stream, 11),
            strict=True,
        ):
            typer.echo(f"With {workers}, the third update takes {third:.0f} s and the last {twelfth:.0f} s.")


if __name__ == "__main__":
    typer.run(main)
