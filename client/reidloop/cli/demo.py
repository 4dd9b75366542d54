"""`demo`: the whole loop on generated people, in a service of its own."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import httpx
import typer

from reidloop.cli.output import say
from reidloop.cli.progress import conclude
from reidloop.cli.views import show_domains, show_matches, show_models
from reidloop.client import Client
from reidloop.errors import ReidloopError

VISITORS = 20
SOUGHT = 7


def demo(exit: Annotated[bool, typer.Option("--exit", help="Stop when done.")] = False) -> None:
    """Learn two generated sites and run a search, in a temporary service."""
    from reidloop_engine.data.generated import GeneratedSite

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    key = secrets.token_urlsafe(16)
    with (
        tempfile.TemporaryDirectory(prefix="reidloop-demo-") as scratch,
        _service(Path(scratch), key) as url,
        Client(url, key) as client,
    ):
        for name, site in (
            ("harbour", GeneratedSite(1, people=80)),
            ("station", GeneratedSite(2, people=80)),
        ):
            say(f"Learning {name}: {site.people} generated people on {site.cameras} cameras", "bold")
            conclude(
                client, client.upload(site.write(Path(scratch, name)), name, recipe="quick"), True, False
            )
            show_models(list(client.models()))

        say("What is left of the uploads", "bold")
        show_domains(list(client.domains()))

        say(
            f"Enrolling {VISITORS} strangers from one camera, and seeking visitor-{SOUGHT} from another",
            "bold",
        )
        strangers = GeneratedSite(3)
        client.put_gallery("visitors", keep_images=True)
        for person in range(VISITORS):
            client.enrol("visitors", strangers.photo(person), person_id=f"visitor-{person}", camera="gate")
        show_matches(client.search("visitors", strangers.photo(SOUGHT, camera=1), k=3))

        if not exit:
            say(f"The service stays up at {url}/docs until Ctrl-C. In another terminal:", "bold")
            say(f"  export REIDLOOP_URL={url} REIDLOOP_API_KEY={key}")
            say(f"  {Path(sys.executable).with_name('reidloop')} models show")
            with suppress(KeyboardInterrupt):
                signal.pause()


@contextmanager
def _service(scratch: Path, key: str) -> Iterator[str]:
    """Never the user's own service: of their settings, only the pretrained folder carries over."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith("REIDLOOP_") or name == "REIDLOOP_PRETRAINED_DIR"
    }
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", scratch / "service.log"
    command = [sys.executable, "-m", "reidloop", "serve", f"--home={scratch / 'home'}", f"--port={port}"]
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, env=environment | {"REIDLOOP_ADMIN_KEY": key}, stdout=output, stderr=output
        ) as server,
    ):
        try:
            while not _answers(url):
                if server.poll() is not None:
                    raise ReidloopError(f"The service did not start. {log.read_text()[-2000:]}")
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


def _answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/readyz").is_success
    return False
