"""Versions' scores, arranged for tables and charts. Only scores on one evaluation set are ever compared."""

from collections.abc import Sequence
from typing import NamedTuple

from reidloop_services.models.schemas import Metrics, ModelView
from reidloop_services.models.scores import sites_of

SHADES = 8


def measure(scores: Metrics, name: str) -> float | None:
    """Held-out tracks give one score. Their ranks would be taken for those of labelled people."""
    return getattr(scores, name) if name == "map" or scores.kind == "labelled" else None


class Trend(NamedTuple):
    """One site's mAP along a lineage, on the set of its latest score."""

    site: str
    learned: bool
    latest: Metrics
    points: list[tuple[int, float]]  # by version, from the one that learned it
    restarts: bool  # earlier versions were scored on another set

    @property
    def drawn(self) -> list[tuple[int, float]]:
        """The points as tables print them. A chart would round them in its own way."""
        return [(version, round(score, 1)) for version, score in self.points]

    @property
    def change(self) -> float | None:
        return self.points[-1][1] - self.points[-2][1] if len(self.points) > 1 else None

    @property
    def below_best(self) -> float:
        return max(score for _, score in self.points) - self.points[-1][1] if self.points else 0


def trends(lineage: Sequence[ModelView]) -> list[Trend]:
    """Those who lost most come first."""
    found = []
    for site in sites_of(*lineage[-1:]):
        learned, latest = lineage[-1].has_learned(site), lineage[-1].metrics[site]
        scored = [one for one in lineage if one.scores_on(site) and (one.has_learned(site) or not learned)]
        on_its_set = ((one.version, one.score_on(site, latest.evaluation_set)) for one in scored)
        points = [(version, own.map) for version, own in on_its_set if own and own.map is not None]
        found.append(Trend(site, learned, latest, points, restarts=0 < len(points) < len(scored)))
    return sorted(found, key=lambda trend: -trend.below_best)


class HeatRow(NamedTuple):
    site: str
    scores: Metrics  # any on the row's set, to describe that
    is_one_of_several: bool
    cells: list[float | None]


class HeatMap:
    """A row for each evaluation set. Its shades span the scores shown, which often lie close together."""

    def __init__(self, models: Sequence[ModelView], first_site: int, count: int) -> None:
        self.models = sorted(models, key=lambda model: model.version)
        sites = sites_of(*self.models)
        self.rows = [row for site in sites[first_site : first_site + count] for row in self._rows_of(site)]
        self.cursors = {
            "items": self.rows,
            "previous": max(0, first_site - count) if first_site else None,
            "next": first_site + count if sites[first_site + count :] else None,
        }
        scores = [
            score
            for row in self.rows
            if row.scores.kind == "labelled"
            for score in row.cells
            if score is not None
        ]
        self.low, self.high = min(scores, default=0), max(scores, default=0)

    def _rows_of(self, site: str) -> list[HeatRow]:
        sets = {one.evaluation_set: one for model in self.models for one in reversed(model.scores_on(site))}
        return [
            HeatRow(
                site,
                scores,
                len(sets) > 1,
                [(one.score_on(site, key) or Metrics()).map for one in self.models],
            )
            for key, scores in (sets or {None: Metrics()}).items()
        ]

    def shade(self, score: float) -> int:
        span = self.high - self.low
        return round((SHADES - 1) * ((score - self.low) / span if span else 0.5))
