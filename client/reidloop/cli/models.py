"""The commands `models` and `export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.progress import Timeout, Wait, conclude
from reidloop.cli.views import short_time, show_gate
from reidloop.client import Client
from reidloop.types import Interval, Metrics, Model, ModelCard, Pruning, PurgedUpload

LABEL_FREE = "A label-free score is no mAP. It comes from held-out tracks that nobody labelled."
TOO_FEW = "too few queries"

VersionOrLive = Annotated[int | None, typer.Argument(help="Default: the live version.")]
Format = Annotated[str, typer.Option(help="safetensors, onnx, or deepstream for that tracker's settings.")]
Input = Annotated[str | None, typer.Option(help="nchw gives the ONNX file that trackers expect.")]
Precision = Annotated[str | None, typer.Option(help="int8 gives a smaller and faster ONNX file.")]

models = typer.Typer(help="List, show, score and compare versions; promote and roll back; bring or pull one.")


# Versions in a terminal. Scores share a column only if they share an evaluation set.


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
    if any(scores.get("new_footage") for model in models for scores in model["metrics"].values()):
        say(
            "These are on the stored evaluation sets. `reidloop models show` gives scores on new footage too."
        )


def show_other_scores(model: Model | ModelCard) -> None:
    """Show the scores that are not those of the stored evaluation sets."""
    for site, scores in model["metrics"].items():
        if footage := scores.get("new_footage"):
            unit, ends = "label-free score" if footage["kind"] == "label-free" else "mAP", footage["interval"]
            change = footage["score"] - footage["parent_score"]
            doubt = f" ({interval_of(ends, '+')}{f', {TOO_FEW}' if ends['too_few'] else ''})" if ends else ""
            say(
                f"On the new footage of {site}, the {unit} goes from {footage['parent_score']:.1f} to "
                f"{footage['score']:.1f}, a change of {change:+.1f}{doubt}."
            )
        if pairs := scores.get("confirmed_pairs"):
            say(
                f"On the confirmed pairs of {site}, the mAP is {pairs['score']:.1f} "
                f"({interval_of(pairs['interval'])}, pairs: {pairs['interval']['people']})."
            )
            say(pairs["note"])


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
    say("On each site's stored evaluation set")
    columns = ["site", "learned", "mAP", "95% interval", "rank-1", "rank-5", "rank-10", "mINP", ""]
    table(columns, (row(*entry) for entry in _scores(model)))
    if any(is_label_free(scores) for _, scores in _scores(model)):
        say(LABEL_FREE)
    show_other_scores(model)
    if mapping := model["mapping"]:
        say("The score of a gallery without images, of each site's kind above, across the maps to its parent")
        columns = ["site", "parent", "this version", "parent's vectors here", "these after a rollback"]
        table(columns, ([site, *(f"{value:.1f}" for value in one.values())] for site, one in mapping.items()))
    show_gate(model["gate"])


@models.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_models(as_json)


@models.command("list")
def list_models(as_json: AsJson = False) -> None:
    """List each version's mAP on each site. Brackets mark a site that it did not learn."""
    with Client() as client:
        emit(list(client.models()), as_json, show_models)


@models.command()
def show(version: VersionOrLive = None, as_json: AsJson = False) -> None:
    """Show a version's scores and the gate's reasons."""
    with Client() as client:
        emit(client.model(version), as_json, show_model)


@models.command()
def card(version: VersionOrLive = None, as_json: AsJson = False) -> None:
    """Show the model card that a version's exports hold. --json has the whole recipe."""
    with Client() as client:
        emit(client.model_card(client.model(version)["version"]), as_json, _show_card)


def _show_card(card: ModelCard) -> None:
    recipe, threshold = card["recipe"], card["threshold"]
    say(f"Version {card['version']}: recipe {recipe['name']}, on {recipe['network']['backbone']}")
    say(f"Threshold: {threshold:.3f}")
    scores = (
        [
            *(site, "yes" if has_learned(card, site) else "no"),
            *(one["map"], interval_of(one.get("interval")), one["rank1"], note_of(one) or ""),
        ]
        for site, one in card["metrics"].items()
    )
    table(["site", "learned", "mAP", "95% interval", "rank-1", ""], scores)
    show_other_scores(card)
    terms = ([one["covers"], one["licence"], one["note"] or ""] for one in card["licences"])
    table(["part", "licence", ""], terms)
    for line in [*(f"{format}: {usage}" for format, usage in card["usage"].items()), *card["limits"]]:
        say(line)


@models.command()
def bring(
    path: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The model's file.")],
    format: Annotated[str, typer.Option(help="safetensors, torchreid or fast-reid.")] = "safetensors",
    wait: Wait = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
) -> None:
    """Make a version of a reidloop export, or of another toolkit's ResNet-50. It is scored, and held."""
    with Client() as client:
        conclude(client, client.bring_model(path, format=format), wait, as_json, timeout)


@models.command()
def promote(
    version: int,
    wait: Wait = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before its upload is deleted.")] = False,
) -> None:
    """Make a version live, and delete its upload. To roll back, promote an earlier one."""
    with Client() as client:
        if not yes and (uploads := client.preview_promotion(version)["purged_uploads"]):
            for upload in uploads:
                say(_what_goes(upload), aside=True)
            typer.confirm(f"Promote version {version}, and delete that for good?", abort=True, err=True)
        conclude(client, client.promote(version), wait, as_json, timeout)


def _what_goes(upload: PurgedUpload) -> str:
    counts = {
        "links to review": upload["links"],
        "answers on links": upload["link_answers"],
        "evaluation images": upload["evaluation_images"],
    }
    parts = ", ".join(f"{kind}: {count}" for kind, count in counts.items() if count)
    which = f"the upload of {upload['domain']} from {short_time(upload['created_at'])}"
    return f"This deletes {which}{f' ({parts})' if parts else ''}, so it cannot be learned again."


@models.command()
def pull(
    path: Annotated[Path, typer.Argument(dir_okay=False, help="The file to keep current.")],
    format: Format = "onnx",
    input: Input = None,
    as_json: AsJson = False,
    precision: Precision = None,
) -> None:
    """Download the live version, unless the file holds it already. A device's key is enough."""
    with Client() as client:
        pulled = client.pull_model(path, format=format, input=input, precision=precision)
    news = "Saved version {} as {}." if pulled["changed"] else "Version {} is in {} already."
    emit(pulled, as_json, lambda _: say(news.format(pulled["version"], path)))


def export(
    version: VersionOrLive = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: reidloop-vN.FORMAT.")
    ] = None,
    format: Format = "safetensors",
    as_json: AsJson = False,
    input: Input = None,
    precision: Precision = None,
) -> None:
    """Save a version's network to a file, with its model card inside."""
    with Client() as client:
        number = client.model(version)["version"]
        stem = f"reidloop-v{number}{'-nchw' if input == 'nchw' or format == 'deepstream' else ''}"
        stem += "-int8" if precision == "int8" else ""
        name = f"{stem}.{'deepstream.yml' if format == 'deepstream' else format}"
        path = client.export(number, output or name, format=format, input=input, precision=precision)
    emit({"version": number, "path": str(path)}, as_json, lambda _: say(f"Saved version {number} as {path}."))


def prune(
    versions: Annotated[list[int] | None, typer.Argument(help="Default: all that nothing needs.")] = None,
    keep: Annotated[int, typer.Option(min=0, help="How many of the newest stay, if none is named.")] = 3,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete old versions' weights, and the memories that only they replay. Their scores stay."""
    with Client() as client:
        outcome = client.prune(versions or None, keep=keep, dry_run=dry_run or not yes)
        if outcome["pruned"] and not (dry_run or yes):
            say(_summary(outcome), aside=True)
            typer.confirm("Go on?", abort=True, err=True)
            outcome = client.prune(outcome["pruned"])
    emit(outcome, as_json, _show)


def _show(outcome: Pruning) -> None:
    table(["version", "stays because"], ([one["version"], one["reason"]] for one in outcome["kept"]))
    say(_summary(outcome))


def _summary(outcome: Pruning) -> str:
    if not outcome["pruned"]:
        return "There is nothing to prune."
    return (
        f"{'This deletes' if outcome['dry_run'] else 'Deleted'} the weights of version "
        f"{', '.join(map(str, outcome['pruned']))}, and {outcome['memories']} memories "
        f"with {outcome['memory_images']} images."
    )
