"""The commands `upload`, `update` and `transfers`."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Unpack, cast, get_args, get_type_hints

import typer

from reidloop.cli.links import show_linking
from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.progress import RequirePromoted, Timeout, Wait, follow, show_and_exit, upload_bar
from reidloop.cli.views import (
    latest_review,
    short_time,
    show_gate,
    show_outcome,
    show_privacy_note,
    show_report,
    show_suspect_count,
)
from reidloop.client import Client, UpdateOptions
from reidloop.errors import ReidloopError
from reidloop.types import Job, Transfer
from reidloop.uploads import Flag

SOURCES = "A folder, a video, or a zip, tar or tar.gz."
Source = Annotated[Path, typer.Argument(exists=True, help=SOURCES)]
Overrides = Annotated[  # for the benchmarks, which have no other option of an update
    list[str] | None, typer.Option("--set", metavar="FIELD=VALUE", help="Override a field of the recipe.")
]
IdempotencyKey = Annotated[
    str | None, typer.Option(metavar="TEXT", help="A rerun with the same text gives the first run's job.")
]

transfers = typer.Typer(help="List and delete large uploads that have arrived in part.")


# The options that the client declares, as flags.


def as_flag(option: str, hint: Any) -> inspect.Parameter:
    own_type, flag = cast(tuple[object, Flag], get_args(hint))
    name = flag.name or (f"--{option.replace('_', '-')}" if flag.default is False else None)  # no --no-fresh
    described = typer.Option(
        *filter(None, [name]), help=flag.help, metavar=flag.metavar, min=flag.min, parser=flag.parser
    )
    annotation = Annotated[flag.takes or own_type, described]  # type: ignore[valid-type]
    return inspect.Parameter(
        option, inspect.Parameter.KEYWORD_ONLY, default=flag.default, annotation=annotation
    )


def with_flags(*left_out: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command a flag for each key of its `**options`, which then holds those that the user set."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        *own, options = inspect.signature(command).parameters.values()
        hints = get_type_hints(get_args(options.annotation)[0], include_extras=True)
        flags = {name: as_flag(name, hint) for name, hint in hints.items() if name not in left_out}

        @wraps(command)
        def run(**values: Any) -> None:
            unset = {name for name, flag in flags.items() if values[name] == flag.default}
            if values.get("overrides"):
                values["overrides"] = parse_overrides(values["overrides"])
            command(**{name: value for name, value in values.items() if name not in unset})

        parameters = [*own, *flags.values()]
        run.__dict__["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {one.name: one.annotation for one in parameters}
        return run

    return decorate


def parse_overrides(assignments: list[str] | None) -> dict[str, str]:
    return {field: value for field, _, value in (one.partition("=") for one in assignments or [])}


@with_flags("replace_evaluation_set")
def upload(
    name: Annotated[str, typer.Option(help="The new site's name.")],
    path: Annotated[Path | None, typer.Argument(exists=True, help=SOURCES)] = None,
    wait: Wait = False,
    timeout: Timeout = None,
    require_promoted: RequirePromoted = False,
    as_json: AsJson = False,
    idempotency_key: IdempotencyKey = None,
    **options: Unpack[UpdateOptions],
) -> None:
    """Upload a new site and learn it. Run it again to resume a large upload."""
    if path is None and "gallery" not in options:
        raise typer.BadParameter("Give the footage's PATH, or --from-gallery.")
    _refuse_contradiction(options, require_promoted)
    with Client() as client:
        with upload_bar() as on_progress:
            job = client.upload(
                path, name, on_progress=on_progress, idempotency_key=idempotency_key, **options
            )
        _conclude_update(client, job, name, wait, timeout, require_promoted, as_json)


@with_flags()
def update(
    name: str,
    path: Annotated[Path | None, typer.Argument(exists=True, help="Default: the retained upload.")] = None,
    upload: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The retained upload to learn again. Default: the latest."),
    ] = None,
    wait: Wait = False,
    timeout: Timeout = None,
    require_promoted: RequirePromoted = False,
    as_json: AsJson = False,
    idempotency_key: IdempotencyKey = None,
    **options: Unpack[UpdateOptions],
) -> None:
    """Learn new footage of a known site."""
    _refuse_contradiction(options, require_promoted)
    with Client() as client:
        with upload_bar() as on_progress:
            job = client.update(
                name, path, on_progress=on_progress, idempotency_key=idempotency_key, upload=upload, **options
            )
        _conclude_update(client, job, name, wait, timeout, require_promoted, as_json)


def _refuse_contradiction(options: UpdateOptions, require_promoted: bool) -> None:
    holding = {
        "--no-train": not options.get("train", True),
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
    def show(job: Job) -> None:
        """What happened to the model comes first, and then why, and then what else was found."""
        show_outcome(job)
        if (result := job["result"]) and result.get("promoted") and result.get("gate"):
            show_gate(result["gate"])
        if job["state"] in ("succeeded", "failed"):
            try:
                _show_findings(client, job, name)
            except ReidloopError as error:  # the job's outcome matters more
                say(f"The site's report cannot be shown. {error}", "yellow", aside=True)

    if wait or require_promoted or timeout is not None:
        job = follow(client, job, timeout)
    show_and_exit(job, as_json, require_promoted, show)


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
