"""The ablations: tables whose rows are one short recipe, with a few fields changed.

python -m benchmarks.studies ARCHIVES --cache DIR [STUDY ...]
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import typer

from benchmarks.lifelong import (
    FINE_TUNING,
    OF_PEOPLE,
    RAW_MEMORY,
    Archives,
    Cache,
    load_recipe,
    measure,
    run_stream,
)
from benchmarks.results import Update, table
from benchmarks.sites import Sites
from benchmarks.stream import Stream
from reidloop.cli.uploads import Overrides
from reidloop_engine.audit.report import Attack, Estimate
from reidloop_engine.networks.pretrained import Pretrained

SITES = ("market", "cuhk03", "viper")
UNSEEN = ("cuhk01", "ward")
SHORT = ["network.height=84", "network.width=42", "train.steps=80", "style.steps=80", "memory.people=100"]

LABELS_ALONE = [
    "replay.feature_distillation=0",
    "replay.previous_weights_share=0",
    "replay.frozen_neck=false",
]
PR2R_MEMORY = [
    *OF_PEOPLE,
    *("memory.start=kmeans", "memory.max_similarity=null", "memory.feature_weight=0", "memory.jitter=false"),
    *("memory.identity_weight=1", "memory.matched_blocks=1", "memory.epochs=6", "memory.learning_rate=0.01"),
]
PR2R = [*LABELS_ALONE, *PR2R_MEMORY]
Rows = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Study:
    columns: Sequence[str]
    cells: Callable[[Stream], Sequence[str]]
    rows: Rows


def _last(stream: Stream, order: Sequence[str]) -> Update:
    return run_stream(replace(stream, order=order), UNSEEN, last_only=True).updates[-1]


def _scores(update: Update, sites: Sequence[str]) -> list[str]:
    return [*(f"{update.map[site]:.1f}" for site in sites), update.average(sites), update.average(UNSEEN)]


def _after(*order: str) -> Callable[[Stream], list[str]]:
    return lambda stream: _scores(_last(stream, order), sorted(order, key=SITES.index))


def _from_memory(stream: Stream) -> list[str]:
    return [measure(stream, stream.model_from_memory(), SITES[:1], ()).average(SITES[:1])]


def _with_audit(stream: Stream) -> Iterator[str]:
    def interval(estimate: Estimate | None, digits: int) -> str:
        if estimate is None:
            return "not measurable"
        return f"{estimate.value:.{digits}f} ({estimate.low:.{digits}f} to {estimate.high:.{digits}f})"

    def cells(attack: Attack | None) -> list[str]:
        area, true_positives = (attack.auc, attack.true_positives) if attack else (None, None)
        return [interval(area, 2), interval(true_positives, 0)]

    yield _last(stream, SITES[:2]).average(SITES[:2])
    audit = stream.audit(0).value()
    if not (audit.copying and audit.linkage and audit.membership):
        raise typer.BadParameter("No image passed the ceiling, so there is nothing to audit.")
    alike = audit.copying.memory
    yield f"{audit.copying.copies} of {audit.images}"
    yield f"{alike.ssim:.2f} / {alike.head_ssim:.2f}"
    yield f"{alike.perceptual_distance:.2f} / {alike.head_perceptual_distance:.2f}"
    yield f"{audit.linkage.model:.0f} / {audit.linkage.pretrained:.0f}"
    yield from cells(audit.membership.by_pixels) + cells(audit.membership.by_embedding)


AVERAGES = ["Seen-Avg", "Unseen-Avg"]
TWO, THREE = [*SITES[:2], *AVERAGES], [*SITES, *AVERAGES]
STUDIES = {
    "pr2r": Study(
        TWO,
        _after(*SITES[:2]),
        {
            "Raw replay": [*PR2R, *RAW_MEMORY],
            "Gradient matching": [*PR2R, "memory.identity_weight=0"],
            "ID loss": [*PR2R, "memory.matching_weight=0"],
            "Both": PR2R,
            "Both, with style": [*PR2R, "replay.style_weight=0.2"],
            "Raw replay, masked": [*PR2R, *RAW_MEMORY, "memory.masked=true"],
            "Both, not masked": [*PR2R, "memory.masked=false"],
        },
    ),
    "default": Study(
        TWO,
        _after(*SITES[:2]),
        {
            **{f"As it is, seed {seed}": [f"seed={seed}"] for seed in range(3)},
            "With DEX": ["dex.covariance=domain"],
            **{f"With style, seed {seed}": ["replay.style_weight=0.2", f"seed={seed}"] for seed in range(3)},
            "Fine-tuning": FINE_TUNING,
        },
    ),
    "starts": Study(
        [
            *(
                "Seen-Avg",
                "Copies",
                "SSIM, whole / head",
                "Distance, whole / head",
                "Linkage, ours / pretrained",
            ),
            *("AUC by pixels", "TP at 1% FP", "AUC by embedding", "TP at 1% FP"),
        ],
        lambda stream: list(_with_audit(stream)),
        {
            "Raw": RAW_MEMORY,
            "Pr²R's": PR2R_MEMORY,
            "Plain mix": [*OF_PEOPLE, "memory.epochs=0"],
            "Mixed and matched": OF_PEOPLE,
        },
    ),
    "memory-alone": Study(
        SITES[:1],
        _from_memory,
        {
            "Random": [*RAW_MEMORY, "memory.masked=true", "memory.start=random"],
            "k-center": [*RAW_MEMORY, "memory.masked=true", "memory.start=kcenter"],
            "Condensed as in Pr²R": PR2R_MEMORY,
            "Mixed and matched": OF_PEOPLE,
        },
    ),
    "first-order": Study(THREE, _after(*SITES), {"Market, CUHK03, VIPeR": []}),
    "second-order": Study(THREE, _after(*SITES[::-1]), {"VIPeR, CUHK03, Market": []}),
    "multi-source": Study(
        THREE,
        _after(*SITES),
        {
            name: ["train.multi_source=true", f"dex.covariance={covariance}"]
            for name, covariance in (("Plain", "off"), ("ISDA", "class"), ("DEX", "domain"))
        },
    ),
}


def run_study(name: str, stream: Stream) -> str:
    study = STUDIES[name]
    rows = ([row, *study.cells(stream.changed(*changes))] for row, changes in study.rows.items())
    return table([name, *study.columns], rows)


def main(
    archives: Archives,
    cache: Cache,
    studies: Annotated[
        list[str] | None, typer.Argument(help=f"Of: {', '.join(STUDIES)}. Default: all.")
    ] = None,
    assignments: Overrides = None,
) -> None:
    if unknown := set(studies or []) - STUDIES.keys():
        raise typer.BadParameter(f"There is no study named {unknown.pop()!r}.")
    recipe = load_recipe("default", [*SHORT, *(assignments or [])])
    for name in studies or STUDIES:
        typer.echo(run_study(name, Stream(Sites(archives, cache), SITES, recipe, Pretrained())) + "\n")


if __name__ == "__main__":
    typer.run(main)
