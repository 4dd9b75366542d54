"""Versions' scores and recipes, arranged for tables and charts."""

from collections.abc import Sequence
from typing import NamedTuple

from reidloop_services.db.base import Json
from reidloop_services.models.schemas import Metrics, ModelView

SHADES = 8


class Trend(NamedTuple):
    """One site's mAP along a lineage."""

    site: str
    learned: bool
    latest: Metrics
    points: list[tuple[int, float]]  # by version, from the one that learned it

    @property
    def change(self) -> float | None:
        return self.points[-1][1] - self.points[-2][1] if len(self.points) > 1 else None

    @property
    def below_best(self) -> float:
        return max(score for _, score in self.points) - self.points[-1][1] if self.points else 0


def map_of(model: ModelView, site: str) -> float | None:
    return model.metrics.get(site, Metrics()).map


def trends(lineage: Sequence[ModelView]) -> list[Trend]:
    """Those who lost most come first."""
    found = []
    for site, latest in lineage[-1].metrics.items() if lineage else ():
        learned = site in lineage[-1].domains
        scores = ((one.version, map_of(one, site)) for one in lineage if site in one.domains or not learned)
        points = [(version, score) for version, score in scores if score is not None]
        found.append(Trend(site, learned, latest, points if latest.map is not None else []))
    return sorted(found, key=lambda trend: -trend.below_best)


class HeatMap:
    """Its shades span the scores that it shows, which often lie within a few points."""

    def __init__(self, models: Sequence[ModelView], first_row: int, rows: int) -> None:
        self.models = sorted(models, key=lambda model: model.version)
        sites = [*dict.fromkeys(site for model in self.models for site in model.metrics)]
        self.sites = sites[first_row : first_row + rows]
        self.next_row = first_row + rows if len(sites) > first_row + rows else None
        cells = (map_of(model, site) for model in models for site in self.sites)
        scores = [score for score in cells if score is not None]
        self.low, self.high = min(scores, default=0), max(scores, default=0)

    def shade(self, score: float) -> int:
        span = self.high - self.low
        return round((SHADES - 1) * ((score - self.low) / span if span else 0.5))


def recipe_fields(recipe: Json, prefix: str = "") -> Json:
    """By their dotted names, as overrides spell them."""
    fields: Json = {}
    for name, value in recipe.items():
        fields |= (
            recipe_fields(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
        )
    return fields


def recipe_differences(first: ModelView, second: ModelView) -> list[tuple[str, object, object]]:
    left, right = recipe_fields(first.recipe), recipe_fields(second.recipe)
    return [
        (name, left.get(name), right.get(name)) for name in left | right if left.get(name) != right.get(name)
    ]
