"""`models` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

from reidloop.cli.model_views import has_learned, interval_of, note_of, show_model, show_models
from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.progress import Timeout, Wait, conclude
from reidloop.cli.views import short_time
from reidloop.client import Client
from reidloop.types import ModelCard, PurgedUpload

VersionOrLive = Annotated[int | None, typer.Argument(help="Default: the live version.")]
Format = Annotated[str, typer.Option(help="safetensors, onnx, or deepstream for that tracker's settings.")]
Input = Annotated[str | None, typer.Option(help="nchw gives the ONNX file that trackers expect.")]

models = typer.Typer(help="List, show, score and compare versions; promote and roll back; bring or pull one.")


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
) -> None:
    """Download the live version, unless the file holds it already. A device's key is enough."""
    with Client() as client:
        pulled = client.pull_model(path, format=format, input=input)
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
) -> None:
    """Save a version's network to a file, with its model card inside."""
    with Client() as client:
        number = client.model(version)["version"]
        stem = f"reidloop-v{number}{'-nchw' if input == 'nchw' or format == 'deepstream' else ''}"
        name = f"{stem}.{'deepstream.yml' if format == 'deepstream' else format}"
        path = client.export(number, output or name, format=format, input=input)
    emit({"version": number, "path": str(path)}, as_json, lambda _: say(f"Saved version {number} as {path}."))
