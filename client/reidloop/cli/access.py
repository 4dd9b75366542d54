"""The commands `keys`, `audit` and `dashboard`, which signs a browser in."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.search import Moment
from reidloop.cli.views import short_time
from reidloop.client import AuditFilters, Client
from reidloop.types import AuditEntry, Key, NewKey, Role

keys = typer.Typer(help="Create, list and revoke API keys.")


@keys.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_keys(as_json)


@keys.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List the keys, without their secrets."""
    with Client() as client:
        emit(list(client.keys()), as_json, _show_keys)


@keys.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what uses it, as the audit log will show.")],
    role: Annotated[Role, typer.Option()],
    gallery: Annotated[list[str] | None, typer.Option(help="Limit it to this gallery; repeatable.")] = None,
    expires_in_days: Annotated[float | None, typer.Option(help="Default: it never expires.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create a key, and print it this once."""

    def show(key: NewKey) -> None:
        for missing in key["missing_galleries"]:
            say(f"Warning: there is no gallery {missing!r} yet. Check the spelling.", "yellow", aside=True)
        say(f"This is key {key['id']}. Keep it now: it is never shown again.", aside=True)
        say(key["key"])

    with Client() as client:
        emit(client.create_key(name, role, galleries=gallery, expires_in_days=expires_in_days), as_json, show)


@keys.command()
def revoke(key_id: int, as_json: AsJson = False) -> None:
    """Refuse a key from now on."""
    with Client() as client:
        emit(client.revoke_key(key_id), as_json, lambda key: _show_keys([key]))


def audit(
    action: Annotated[str | None, typer.Option(help="Only this one, such as search or erase.")] = None,
    key_id: Annotated[int | None, typer.Option(help="Only what this key did.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 100,
    csv: Annotated[Path | None, typer.Option(dir_okay=False, help="Save all entries to this file.")] = None,
    as_json: AsJson = False,
    domain: Annotated[str | None, typer.Option(help="Only what concerned this site.")] = None,
    gallery: Annotated[str | None, typer.Option(help="Only what concerned this gallery.")] = None,
    outcome: Annotated[str | None, typer.Option(help="ok, not_ok, or an error's code.")] = None,
    since: Moment = None,
    before: Moment = None,
    saw_images: Annotated[bool, typer.Option("--saw-images", help="Only what showed images.")] = False,
) -> None:
    """List who did what, newest first."""
    filters = AuditFilters(domain=domain, gallery=gallery, outcome=outcome, since=since, before=before)
    filters["saw_images"] = saw_images or None
    with Client() as client:
        if csv:
            client.export_audit(csv, action=action, key_id=key_id, **filters)
            emit({"path": str(csv)}, as_json, lambda _: say(f"Saved the audit log as {csv}."))
        else:
            emit(
                list(islice(client.audit(action=action, key_id=key_id, **filters), limit)),
                as_json,
                _show_audit,
            )


def _show_keys(found: Sequence[Key]) -> None:
    def row(key: Key) -> list[object]:
        galleries = ", ".join(key["galleries"]) if key["galleries"] else None
        return [key["id"], key["name"], key["role"], galleries, key["state"], short_time(key["expires_at"])]

    table(["key", "name", "role", "limited to", "state", "expires"], map(row, found))


def _show_audit(entries: Sequence[AuditEntry]) -> None:
    def row(entry: AuditEntry) -> list[object]:
        subject = " ".join(filter(None, (entry["domain"], entry["gallery"], entry["target"]))) or None
        return [
            short_time(entry["at"]),
            entry["key_id"],
            entry["key_name"],
            entry["action"],
            subject,
            entry["outcome"],
        ]

    table(["time", "key", "name", "action", "of", "outcome"], map(row, entries))


def dashboard(
    minutes: Annotated[int, typer.Option(help="How long the link may wait, up to a day.")] = 15,
    as_json: AsJson = False,
) -> None:
    """Print a link that signs in to the dashboard once, with your key's rights."""
    with Client() as client:
        emit({"url": client.sign_in_link(minutes=minutes)}, as_json, lambda link: say(link["url"]))
