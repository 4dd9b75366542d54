"""The commands `upload`, `update` and `transfers`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from reidloop.cli.links import show_linking
from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.progress import RequirePromoted, Timeout, Wait, follow, show_and_exit, upload_bar
from reidloop.cli.views import latest_review, short_time, show_privacy_note, show_report, show_suspect_count
from reidloop.client import Client, UpdateOptions
from reidloop.errors import ReidloopError
from reidloop.types import Job, Transfer

Source = Annotated[Path, typer.Argument(exists=True, help="A folder, a video, or a zip, tar or tar.gz.")]
Layout = Annotated[
    str | None,
    typer.Option(
        help="manifest, folders, tracks, video, mot, market, msmt17, cuhksysu, viper, cuhk01, cuhk02, prid, "
        "grid, ilids or sensereid. Default: detect."
    ),
]
Pattern = Annotated[
    str | None,
    typer.Option(
        help="What each part of a path is, such as '{camera}/{person}/*'. Also {split} and {track}."
    ),
]
UnknownId = Annotated[str | None, typer.Option(help="The person id that means unknown, such as -1.")]
Recipe = Annotated[
    str | None,
    typer.Option(
        help="default, accurate, private, quick, paper, paper-small, or a .toml or .json file. "
        "Default: the live version's, without its overrides."
    ),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="FIELD=VALUE", help="Override a field of the recipe.")
]
Train = Annotated[bool, typer.Option(help="Learn the site, or only evaluate on it.")]
ReplaceEvaluationSet = Annotated[
    bool,
    typer.Option(
        "--replace-evaluation-set",
        help="Delete the site's evaluation set, and make its next from this upload.",
    ),
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Start a new lineage from pretrained weights.")]
Promote = Annotated[
    bool, typer.Option(help="Let the gate make the new version live, or hold it in any case.")
]
Defer = Annotated[
    bool, typer.Option("--defer", help="Only ingest it now, to learn it later with --together.")
]
Together = Annotated[
    list[str] | None, typer.Option(metavar="SITE", help="Learn this deferred site in the same update.")
]
KeepEvaluationSet = Annotated[
    bool | None, typer.Option(help="Keep blurred photographs to score later versions on. A new site does.")
]
EvaluationDays = Annotated[
    float | None,
    typer.Option(
        min=0, help="Delete the evaluation set this many days after its upload. Held-out photographs get 90."
    ),
]
IdempotencyKey = Annotated[
    str | None, typer.Option(metavar="TEXT", help="A rerun with the same text gives the first run's job.")
]

transfers = typer.Typer(help="List and delete large uploads that have arrived in part.")


def upload(
    path: Source,
    name: Annotated[str, typer.Option(help="The new site's name.")],
    recipe: Recipe = None,
    overrides: Overrides = None,
    layout: Layout = None,
    pattern: Pattern = None,
    unknown_id: UnknownId = None,
    train: Train = True,
    fresh: Fresh = False,
    promote: Promote = True,
    defer: Defer = False,
    together: Together = None,
    keep_evaluation_set: KeepEvaluationSet = None,
    wait: Wait = False,
    timeout: Timeout = None,
    require_promoted: RequirePromoted = False,
    as_json: AsJson = False,
    idempotency_key: IdempotencyKey = None,
    evaluation_retention_days: EvaluationDays = None,
) -> None:
    """Upload a new site and learn it. Run it again to resume a large upload."""
    options = _options(recipe, overrides, layout, train, fresh, promote, keep_evaluation_set)
    options.update({"pattern": pattern, "unknown_id": unknown_id})
    options["evaluation_retention_days"] = evaluation_retention_days
    options.update(_several_sites(defer, together))
    _refuse_contradiction(options, require_promoted)
    with Client() as client:
        with upload_bar() as on_progress:
            job = client.upload(
                path, name, on_progress=on_progress, idempotency_key=idempotency_key, **options
            )
        _conclude_update(client, job, name, wait, timeout, require_promoted, as_json)


def update(
    name: str,
    path: Annotated[Path | None, typer.Argument(exists=True, help="Default: the retained upload.")] = None,
    recipe: Recipe = None,
    overrides: Overrides = None,
    layout: Layout = None,
    pattern: Pattern = None,
    unknown_id: UnknownId = None,
    train: Train = True,
    fresh: Fresh = False,
    promote: Promote = True,
    defer: Defer = False,
    together: Together = None,
    keep_evaluation_set: KeepEvaluationSet = None,
    wait: Wait = False,
    timeout: Timeout = None,
    require_promoted: RequirePromoted = False,
    as_json: AsJson = False,
    idempotency_key: IdempotencyKey = None,
    evaluation_retention_days: EvaluationDays = None,
    replace_evaluation_set: ReplaceEvaluationSet = False,
    upload: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The retained upload to learn again. Default: the latest."),
    ] = None,
) -> None:
    """Learn new footage of a known site."""
    options = _options(recipe, overrides, layout, train, fresh, promote, keep_evaluation_set)
    if replace_evaluation_set:
        options["replace_evaluation_set"] = True
    options.update({"pattern": pattern, "unknown_id": unknown_id})
    options["evaluation_retention_days"] = evaluation_retention_days
    options.update(_several_sites(defer, together))
    _refuse_contradiction(options, require_promoted)
    with Client() as client:
        with upload_bar() as on_progress:
            job = client.update(
                name, path, on_progress=on_progress, idempotency_key=idempotency_key, upload=upload, **options
            )
        _conclude_update(client, job, name, wait, timeout, require_promoted, as_json)


def parse_overrides(assignments: list[str] | None) -> dict[str, str]:
    return {field: value for field, _, value in (one.partition("=") for one in assignments or [])}


def _options(
    recipe: str | None,
    overrides: list[str] | None,
    layout: str | None,
    train: bool,
    fresh: bool,
    promote: bool,
    keep: bool | None,
) -> UpdateOptions:
    return UpdateOptions(
        recipe=recipe,
        overrides=parse_overrides(overrides),
        layout=layout,
        train=train,
        fresh=fresh,
        promote=promote,
        keep_evaluation_set=keep,
    )


def _several_sites(defer: bool, together: list[str] | None) -> UpdateOptions:
    options = UpdateOptions(together=together or [])
    if defer:
        options["defer"] = True
    return options


def _refuse_contradiction(options: UpdateOptions, require_promoted: bool) -> None:
    holding = {
        "--no-train": not options["train"],
        "--no-promote": not options.get("promote", True),
        "--defer": options.get("defer"),
    }
    if require_promoted and (flag := next(filter(holding.get, holding), None)):
        raise typer.BadParameter(f"No version goes live with {flag}, so leave out --require-promoted.")


def _conclude_update(
    client: Client,
    job: Job,
    name: str,
    wait: bool,
    timeout: float | None,
    require_promoted: bool,
    as_json: bool,
) -> None:
    if wait or require_promoted or timeout is not None:
        job = follow(client, job, timeout)
        if not as_json and job["state"] != "cancelled":
            try:
                _show_findings(client, job, name)
            except ReidloopError as error:  # the job's outcome matters more
                say(f"The site's report cannot be shown. {error}", "yellow", aside=True)
    show_and_exit(job, as_json, require_promoted)


def _show_findings(client: Client, job: Job, name: str) -> None:
    domain = client.domain(name)
    ingested = any((stage["name"], stage["state"]) == ("ingest", "succeeded") for stage in job["stages"])
    report = domain["report"] if ingested else domain["uploads"][-1]["report"]
    if report:
        show_report({**report, "errors": []})  # the job's own error repeats them
    if job["result"] and (version := job["result"]["model_version"]):
        show_privacy_note(client.privacy(name, version=version))
        show_suspect_count(latest_review(domain))
        show_linking(job)


@transfers.callback(invoke_without_command=True)
def list_transfers(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        with Client() as client:
            emit(list(client.transfers()), as_json, _show)


@transfers.command()
def delete(transfer_id: str, as_json: AsJson = False) -> None:
    """Delete the parts now, without waiting for them to expire."""
    with Client() as client:
        gone = client.abandon_transfer(transfer_id)
        emit(gone, as_json, lambda one: say(f"Deleted {one['received_bytes']:,} bytes."))


def _show(found: Sequence[Transfer]) -> None:
    def row(one: Transfer) -> list[object]:
        arrived = f"{one['received_bytes'] / one['bytes']:.0%} of {one['bytes']:,} bytes"
        return [one["id"], one["domain"], one["gallery"], arrived, short_time(one["expires_at"])]

    table(["transfer", "site", "gallery", "arrived", "expires"], map(row, found))
