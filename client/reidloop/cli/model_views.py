"""Versions in a terminal. Scores share a column only if they share an evaluation set."""

from collections.abc import Sequence

from reidloop.cli.output import say, table
from reidloop.cli.views import short_time, show_gate
from reidloop.types import Interval, Metrics, Model, ModelCard

LABEL_FREE = "A label-free score is no mAP. It comes from held-out tracks that nobody labelled."
TOO_FEW = "too few queries"


def interval_of(ends: Interval | None, sign: str = "") -> str | None:
    return f"{ends['low']:{sign}.1f} to {ends['high']:{sign}.1f}" if ends else None


def note_of(scores: Metrics) -> str | None:
    loss = scores["estimated_loss"]
    return scores["note"] if loss is None else f"an estimated {loss:.1f} lost"


def is_label_free(scores: Metrics) -> bool:
    return scores["kind"] == "label-free"


def has_learned(model: Model | ModelCard, site: str) -> bool:
    return site in model["domains"] and site not in model["deleted_domains"]


def _scores(model: Model) -> list[tuple[str, Metrics]]:
    """Each site's, oldest set first. A deleted site has none."""
    return [
        (site, scores)
        for site, latest in model["metrics"].items()
        for scores in (*reversed(model["earlier_metrics"].get(site, [])), latest)
        if scores["evaluation_set"] or has_learned(model, site)
    ]


def _standing(model: Model) -> str:
    if model["live"] or model["pruned_at"]:
        return "live" if model["live"] else "pruned"
    return "was live" if model["went_live_at"] else "held"


def show_models(models: Sequence[Model]) -> None:
    """mAP by version and evaluation set. A score in brackets is of a site that the version did not learn."""
    sets: dict[str, dict[str, None]] = {}  # by site, oldest first
    for site, scores in (entry for model in reversed(models) for entry in _scores(model)):
        sets.setdefault(site, {}).update({scores["evaluation_set"]: None} if scores["evaluation_set"] else {})
    free = {one["evaluation_set"] for model in models for _, one in _scores(model) if is_label_free(one)}

    def title(site: str, key: str, number: int) -> str:
        kind = "label-free" if key in free else "mAP"
        return f"{site} {kind}, set {number}" if len(sets[site]) > 1 else f"{site} {kind}"

    columns = {
        title(site, key, number): (site, key)
        for site, own in sets.items()
        for number, key in enumerate(own or [""], 1)
    }

    def row(model: Model) -> list[object]:
        cells = {}
        for site, scores in _scores(model):
            figure = note_of(scores) if scores["map"] is None else f"{scores['map']:.1f}"
            key = scores["evaluation_set"] or next(reversed(sets[site]), "")
            cells[site, key] = figure if has_learned(model, site) else f"({figure})"
        return [model["version"], _standing(model), model["parent"], *map(cells.get, columns.values())]

    table(["version", "", "parent", *columns], map(row, models))
    if len(columns) > len(sets):
        say("A site has a column for each of its evaluation sets. Compare scores only within a column.")
    if free:
        say(LABEL_FREE)


def show_model(model: Model) -> None:
    def row(site: str, scores: Metrics) -> list[object]:
        ends = scores["interval"]
        figures = [
            scores["map"],
            interval_of(ends),
            scores["rank1"],
            scores["rank5"],
            scores["rank10"],
            scores["minp"],
        ]
        of_set = f"set of {short_time(scores['evaluation_set_created_at'])}"
        notes = filter(
            None,
            (
                note_of(scores),
                TOO_FEW if ends and ends["too_few"] else None,
                of_set if site in model["earlier_metrics"] else None,
            ),
        )
        return [site, "yes" if has_learned(model, site) else "no", *figures, ", ".join(notes)]

    live = "live" if model["live"] else "not live"
    say(f"Version {model['version']} ({live}), recipe {model['recipe']['name']}")
    if overrides := ", ".join(model["overrides"]):
        say(f"It differs from {model['base_recipe']} in these: {overrides}")
    columns = ["site", "learned", "mAP", "95% interval", "rank-1", "rank-5", "rank-10", "mINP", ""]
    table(columns, (row(*entry) for entry in _scores(model)))
    if any(is_label_free(scores) for _, scores in _scores(model)):
        say(LABEL_FREE)
    if mapping := model["mapping"]:
        say("The score of a gallery without images, of each site's kind above, across the maps to its parent")
        columns = ["site", "parent", "this version", "parent's vectors here", "these after a rollback"]
        table(columns, ([site, *(f"{value:.1f}" for value in one.values())] for site, one in mapping.items()))
    show_gate(model["gate"])
