"""How often intervals hold the truth, and what the gate passes, on sites of a few of a test set's people."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Annotated

import numpy as np
import typer

from benchmarks.lifelong import Cache, short_default
from benchmarks.sites import Sites
from benchmarks.stream import Stream
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.evaluation.diagnosis import score_people
from reidloop_engine.evaluation.metrics import Person, change_interval, score_interval
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.search import Vectors, unit_rows
from reidloop_services.core.settings import Settings
from reidloop_services.updates.gate import Change

SIZES = (4, 20, 100, 400)
# The length of the noise that is added to unit vectors. Two draws of one length are two equally good models.
PARENT_NOISE = 0.4
CANDIDATES = {"As good": 0.4, "Worse": 0.64, "Too bad": 0.75, "Ruined": 2.0}
DOUBTS = (0, 2, 5)  # values of REIDLOOP_GATE_MAX_DOUBT; with 0, the change alone decides


def mean_of(people: Sequence[Person]) -> float:
    return fmean([one.score for one in people], [one.queries for one in people])


def report(images: ImageSet, vectors: Vectors, trials: int) -> None:
    """People are drawn with replacement, so that the whole set's figure is the truth."""
    random, settings = np.random.default_rng(0), Settings()

    def with_noise(length: float) -> list[Person]:
        noise = unit_rows(random.standard_normal(vectors.shape, np.float32))
        return score_people(images, unit_rows(vectors + length * noise))

    parent = with_noise(PARENT_NOISE)
    draws = {size: random.integers(len(parent), size=(trials, size)) for size in SIZES}
    typer.echo(f"The parent scores {mean_of(parent):.1f} mAP on {len(parent)} people.\n")
    typer.echo("| People | Holds the mAP | Median width |\n|--:|--:|--:|")
    for size, sites in draws.items():
        ends = [score_interval([parent[one] for one in site]) for site in sites]
        held = fmean(one.low <= mean_of(parent) <= one.high for one in ends)
        typer.echo(f"| {size} | {held:.0%} | {median(one.high - one.low for one in ends):.1f} |")

    columns = [
        "True change",
        "People",
        "Holds it",
        "Median width",
        *(f"Passes, doubt {one}" for one in DOUBTS),
    ]
    typer.echo(f"\n| Candidate | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    least = -settings.gate_max_forgetting
    for name, length in CANDIDATES.items():
        candidate = with_noise(length)
        truth = mean_of(candidate) - mean_of(parent)
        for size, sites in draws.items():
            pairs = [([parent[one] for one in site], [candidate[one] for one in site]) for site in sites]
            ends = [change_interval(*pair) for pair in pairs]
            changes = [
                Change(mean_of(before), mean_of(after), interval=own)
                for (before, after), own in zip(pairs, ends, strict=True)
            ]
            held = fmean(one.low <= truth <= one.high for one in ends)
            width = median(one.high - one.low for one in ends)
            passes = (f"{fmean(one.reaches(least, doubt) for one in changes):.0%}" for doubt in DOUBTS)
            typer.echo(
                f"| {name} | {truth:+.1f} | {size} | {held:.0%} | {width:.1f} | {' | '.join(passes)} |"
            )


def main(
    archives: Path,
    cache: Cache,
    site: Annotated[str, typer.Option(help="Whose test set is used. The model learns Market.")] = "market",
    trials: int = 300,
) -> None:
    """Candidates are one trained model's vectors with more or less noise."""
    stream = Stream(Sites(archives, cache), ["market"], short_default(), Pretrained(None))
    report(ImageSet(stream.labels(site), bytes), stream.vectors(stream.model(0), site).value(), trials)


if __name__ == "__main__":
    typer.run(main)
