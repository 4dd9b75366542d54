"""`check`, `upload`, `update` and `domains`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, cast

import typer

from reidloop.cli.label_view import latest_review, show_review, show_suspect_count
from reidloop.cli.memory_view import show_privacy, show_privacy_note
from reidloop.cli.output import AsJson, emit, say
from reidloop.cli.progress import Wait, conclude, follow, upload_bar
from reidloop.cli.views import show_domain, show_domains, show_report
from reidloop.client import Client, UpdateOptions
from reidloop.types import Job, Report

Source = Annotated[Path, typer.Argument(exists=True, help="A folder, or a zip, tar or tar.gz.")]
Layout = Annotated[
    str | None,
    typer.Option(
        help="manifest, folders, market, msmt17, cuhksysu, viper, cuhk01, cuhk02, prid, grid, ilids or "
        "sensereid. Default: detect."
    ),
]
Recipe = Annotated[
    str | None,
    typer.Option(help="default, quick, paper, paper-lite, or a .toml or .json file. Default: the live one."),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="FIELD=VALUE", help="Override a field of the recipe.")
]
Train = Annotated[bool, typer.Option(help="Learn the site, or only evaluate on it.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Start a new lineage from pretrained weights.")]
KeepEvaluationSet = Annotated[
    bool | None, typer.Option(help="Keep blurred photographs to score later versions on. A new site does.")
]
IdempotencyKey = Annotated[
    str | None, typer.Option(metavar="TEXT", help="A rerun with the same text gives the first run's job.")
]

domains = typer.Typer(help="List, show and delete sites.")


def check(path: Source, layout: Layout = None, train: Train = True, as_json: AsJson = False) -> None:
    """Show what ingest would make of a site, with no server. Exit 1 if it is unusable."""
    from reidloop_engine.data.ingest import ingest

    with ingest(path, layout=layout, train=train) as site:
        emit(cast(Report, asdict(site.report)), as_json, show_report)
    if site.report.errors:
        raise typer.Exit(1)


def upload(
    path: Source,
    name: Annotated[str, typer.Option(help="The new site's name.")],
    recipe: Recipe = None,
    overrides: Overrides = None,
    layout: Layout = None,
    train: Train = True,
    fresh: Fresh = False,
    keep_evaluation_set: KeepEvaluationSet = None,
    wait: Wait = False,
    as_json: AsJson = False,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Upload a new site and learn it. Run it again to resume a large upload."""
    options = _options(recipe, overrides, layout, train, fresh, keep_evaluation_set)
    with Client() as client:
        with upload_bar() as on_progress:
            job = client.upload(
                path, name, on_progress=on_progress, idempotency_key=idempotency_key, **options
            )
        _conclude_update(client, job, name, wait, as_json)


def update(
    name: str,
    path: Annotated[Path | None, typer.Argument(exists=True, help="Default: the retained upload.")] = None,
    recipe: Recipe = None,
    overrides: Overrides = None,
    layout: Layout = None,
    train: Train = True,
    fresh: Fresh = False,
    keep_evaluation_set: KeepEvaluationSet = None,
    wait: Wait = False,
    as_json: AsJson = False,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Learn new footage of a known site."""
    options = _options(recipe, overrides, layout, train, fresh, keep_evaluation_set)
    with Client() as client:
        with upload_bar() as on_progress:
            job = client.update(
                name, path, on_progress=on_progress, idempotency_key=idempotency_key, **options
            )
        _conclude_update(client, job, name, wait, as_json)


def parse_overrides(assignments: list[str] | None) -> dict[str, str]:
    return {field: value for field, _, value in (one.partition("=") for one in assignments or [])}


def _options(
    recipe: str | None,
    overrides: list[str] | None,
    layout: str | None,
    train: bool,
    fresh: bool,
    keep: bool | None,
) -> UpdateOptions:
    fields = parse_overrides(overrides)
    return UpdateOptions(
        recipe=recipe, overrides=fields, layout=layout, train=train, fresh=fresh, keep_evaluation_set=keep
    )


def _conclude_update(client: Client, job: Job, name: str, wait: bool, as_json: bool) -> None:
    if wait:
        job = follow(client, job)
        if not as_json and job["state"] != "cancelled":
            domain = client.domain(name)
            ingested = job["stages"][0]["state"] == "succeeded"
            report = domain["report"] if ingested else domain["uploads"][-1]["report"]
            if report:
                show_report({**report, "errors": []})  # the job's own error repeats them
            if job["result"] and (version := job["result"]["model_version"]):
                show_privacy_note(client.privacy(name, version=version))
                show_suspect_count(latest_review(domain))
    conclude(client, job, False, as_json)


@domains.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_domains(as_json)


@domains.command("list")
def list_domains(as_json: AsJson = False) -> None:
    """List the sites, and whether their raw uploads are still kept."""
    with Client() as client:
        emit(list(client.domains()), as_json, show_domains)


@domains.command()
def show(name: str, as_json: AsJson = False) -> None:
    """Show a site with ingest's report."""
    with Client() as client:
        emit(client.domain(name), as_json, show_domain)


@domains.command()
def mislabelled(name: str, as_json: AsJson = False) -> None:
    """List the images of the site's latest training that look mislabelled."""
    with Client() as client:
        emit(latest_review(client.domain(name)), as_json, show_review)


@domains.command()
def privacy(
    name: str,
    version: Annotated[int | None, typer.Option(help="Whose memory. Default: the live version's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show how much the site's memory reveals."""
    with Client() as client:
        emit(client.privacy(name, version=version), as_json, show_privacy)


@domains.command()
def delete(
    name: str,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete a site's uploads, evaluation set and memories."""
    with Client() as client:
        client.domain(name)
        if not yes:
            say(f"This deletes the uploads, evaluation set and memories of {name}.", aside=True)
            typer.confirm("Later versions can then forget the site. Go on?", abort=True, err=True)
        conclude(client, client.delete_domain(name), True, as_json)
