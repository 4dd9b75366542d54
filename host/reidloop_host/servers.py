"""`serve`, `worker` and `migrate`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from reidloop_worker import lasting_imports

Home = Annotated[
    Path | None, typer.Option(help="Where data is kept. Default: REIDLOOP_HOME, or ~/.reidloop.")
]


def use_home(home: Path | None) -> None:
    if home:
        os.environ["REIDLOOP_HOME"] = str(home)  # the consumers inherit it


def serve(
    home: Home = None,
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    worker: Annotated[bool, typer.Option(help="Run a worker for each of the three queues too.")] = True,
) -> None:
    """Run the service. With no servers configured, this is all it takes."""
    with lasting_imports():
        from reidloop_host import hosting

    use_home(home)
    hosting.serve(host, port, with_workers=worker)


def worker(
    queues: Annotated[str, typer.Option(help="The queues to take stages from.")] = "gpu,cpu,control",
    home: Home = None,
) -> None:
    """Run stages. Each queue gets a process of its own, and the sweeper runs beside control."""
    with lasting_imports():
        from reidloop_host import hosting

    use_home(home)
    hosting.work([queue.strip() for queue in queues.split(",")])


def migrate(home: Home = None) -> None:
    """Create or upgrade the database schema."""
    with lasting_imports():
        from reidloop_host import hosting

    use_home(home)
    hosting.migrate()
    typer.echo("The database is up to date.")
