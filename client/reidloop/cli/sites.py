"""The `domains` commands, which list, show and delete sites."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from reidloop.cli.output import AsJson, emit, say
from reidloop.cli.progress import Timeout, conclude
from reidloop.cli.views import (
    latest_review,
    show_deadline,
    show_domain,
    show_domains,
    show_privacy,
    show_review,
)
from reidloop.client import Client
from reidloop.types import Domain

domains = typer.Typer(help="List, show and delete sites, and set their deadlines.")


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
def deadline(
    name: str,
    days: Annotated[
        float | None, typer.Option(min=0, max=36500, help="Delete the set this long after its upload.")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Keep it until it is replaced.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even if the set is past it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show, change or remove the deadline of a site's evaluation set."""
    if remove and days is not None:
        raise typer.BadParameter("Give either --days or --remove.")
    with Client() as client:
        site = client.domain(name)
        if days is not None and not yes and _is_older_than(site, days):
            say(f"The set is past that, so its {site['evaluation_images']} photographs go.", aside=True)
            if site["uploads"][1:]:
                say("Any that it took in from younger uploads stay until their own deadlines.", aside=True)
            say("They stay only while their upload is retained or a job needs them.", aside=True)
            typer.confirm("Go on?", abort=True, err=True)
        if remove or days is not None:
            site = client.set_domain(name, evaluation_retention_days=days)
        emit(site, as_json, show_deadline)


def _is_older_than(site: Domain, days: float) -> bool:
    arrived = site["evaluation_set_uploaded_at"]
    return (
        arrived is not None and (datetime.now(UTC) - datetime.fromisoformat(arrived)) / timedelta(1) >= days
    )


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
    save: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="Also save the report, and what the site holds, as one HTML page."),
    ] = None,
) -> None:
    """Show how much the site's memory reveals."""
    with Client() as client:
        emit(client.privacy(name, version=version), as_json, show_privacy)
        if save:
            say(f"Saved {client.save_privacy_report(name, save, version=version)}.", aside=True)


@domains.command()
def delete(
    name: str,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Delete a site's uploads, evaluation set and memories."""
    with Client() as client:
        client.domain(name)
        if not yes:
            say(f"This deletes the uploads, evaluation set and memories of {name}.", aside=True)
            typer.confirm("Later versions can then forget the site. Go on?", abort=True, err=True)
        conclude(client, client.delete_domain(name), True, as_json, timeout)
