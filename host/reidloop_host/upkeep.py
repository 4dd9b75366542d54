"""`doctor`, `fetch`, `backup` and `restore`. They take the service's settings, and need no API."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Annotated

import typer

from reidloop.cli.output import AsJson, emit, report, say, table
from reidloop.errors import ReidloopError
from reidloop_host.explaining import explained
from reidloop_host.servers import Home, use_home
from reidloop_worker import lasting_imports


def doctor(home: Home = None, as_json: AsJson = False) -> None:
    """Check the settings, the servers, the stored data and this machine. Exit 1 if something fails."""
    with lasting_imports():
        from reidloop_host import hosting
        from reidloop_services.ops.doctor import Doctor

    use_home(home)
    context, broker = hosting.connect()
    findings = [*Doctor(context, broker.ping).examine()]
    emit([one._asdict() for one in findings], as_json, lambda _: table(["check", "state", ""], findings))
    if any(one.state == "failed" for one in findings):
        raise typer.Exit(1)


def fetch(
    folder: Annotated[
        Path | None, typer.Argument(help="Default: REIDLOOP_PRETRAINED_DIR, or else the model hub's cache.")
    ] = None,
    recipe: Annotated[
        list[str] | None, typer.Option(help="Whose files; repeatable. Default: default.")
    ] = None,
    detector: Annotated[bool, typer.Option("--detector", help="Also the detector, for video.")] = False,
    as_json: AsJson = False,
) -> None:
    """Download the pretrained files now, for a machine that has no internet access when it trains."""
    from reidloop_engine.networks.pretrained import Pretrained
    from reidloop_engine.recipes.named import named_recipe
    from reidloop_services.core.settings import load_settings

    with explained("The files could not be saved."):
        folder = folder or load_settings().pretrained_dir
        names = [name for one in recipe or ["default"] for name in named_recipe(one).pretrained_names]
        files = {name: Pretrained(folder).fetch(name) for name in dict.fromkeys(names)}
        if detector:
            choice = replace(load_settings().detector_choice, folder=folder)
            files[choice.name] = choice.fetch()
    paths = {name: str(path) for name, path in files.items()}
    emit(paths, as_json, lambda _: table(["model", "file"], paths.items()))


def backup(
    file: Annotated[Path, typer.Argument(help="A new file, or - for standard output.")],
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Save the models, memories, galleries, keys and logs, while the service runs. Raw uploads stay out."""
    from reidloop_host import hosting
    from reidloop_services.ops.backups.backup import back_up

    piped = str(file) == "-"
    if piped and (as_json or sys.stdout.isatty()):
        raise typer.BadParameter("With -, send standard output to a pipe or a file, and leave out --json.")
    if not piped and file.exists():
        raise ReidloopError(f"{file} exists, and a backup replaces nothing. Choose another name.")
    use_home(home)
    context, _ = hosting.connect()
    with explained("The backup failed."), _created(file) as target:
        done = back_up(context, target)
    summary = f"Saved {done.rows:,} rows and {done.objects:,} objects. It holds personal data: encrypt it."
    emit(asdict(done), as_json, lambda _: say(summary, aside=piped))
    if done.missing:
        lost = ReidloopError(
            f"The store has lost {len(done.missing)} objects, such as {done.missing[0]}, so the backup lacks "
            "them too. Keep your earlier backups."
        )
        if not as_json:
            raise lost
        report(lost, as_json=False)  # the result, which lists them, stays the only JSON
        raise typer.Exit(1)


def restore(
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="A backup, or - for standard input.")],
    erasures: Annotated[
        typer.FileBinaryRead | None, typer.Option(help="From `reidloop erasures --export`; they are applied.")
    ] = None,
    home: Home = None,
    as_json: AsJson = False,
    yes: Annotated[bool, typer.Option("--yes", help="Restore without --erasures, and do not ask.")] = False,
) -> None:
    """Fill an empty installation, embedded or cluster, from a backup of either. Start the service after."""
    if not (erasures or yes):
        _ask_to_restore_without_erasures()
    from reidloop_host import hosting
    from reidloop_services.ops.backups.erasures import parse_erasures
    from reidloop_services.ops.backups.restore import restore

    use_home(home)
    context = replace(hosting.connect()[0], send=lambda queue, stage_id: None)  # the sweeper will send them
    with explained("The restore failed; mend the cause, and run it again."):
        done = restore(context, file, parse_erasures(erasures.read()) if erasures else None)
    made = done.created_at.isoformat(timespec="seconds")
    summary = f"Restored the backup of {made}, and applied {done.erasures.repeated} erasures again."
    emit(asdict(done) | {"created_at": made}, as_json, lambda _: say(summary))
    warnings = [f"Job {job_id} was unfinished, and needs its upload again." for job_id in done.failed_jobs]
    warnings += [
        f"The site {name!r} is not in the backup. If you upload it again, erase its people again."
        for name in done.erasures.later_sites
    ]
    warnings += [
        f"The key {name!r} was revoked after the backup, and stays so." for name in done.revoked_keys
    ]
    warnings += [f"The gallery {name!r} has the options of the list." for name in done.changed_galleries]
    for warning in [*warnings, done.unknown]:
        say(warning, "yellow", aside=True)


def _ask_to_restore_without_erasures() -> None:
    risk = "This restore brings back whoever was erased after the backup, and keys that were revoked since."
    if not sys.stdin.isatty():  # it may be the backup itself, or a pipe that never answers
        raise ReidloopError(
            f"{risk} Nothing was written. Give --erasures FILE, from `reidloop erasures --export`, "
            "or --yes to restore without it."
        )
    say(f"{risk} --erasures FILE prevents that.", "yellow", aside=True)
    typer.confirm("Restore without it?", abort=True, err=True)


@contextmanager
def _created(file: Path) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all, and only its owner may read it."""
    if str(file) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    descriptor, partial = tempfile.mkstemp(".partial", f"{file.name}.", file.parent)
    try:
        with os.fdopen(descriptor, "wb") as target:
            yield target
            target.flush()
            os.fsync(descriptor)
        Path(partial).replace(file)
    finally:
        Path(partial).unlink(missing_ok=True)
