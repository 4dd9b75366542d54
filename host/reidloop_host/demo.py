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

from reidloop.cli.models import show_models
from reidloop.cli.output import say
from reidloop.cli.progress import conclude
from reidloop.cli.views import show_domains, show_matches
from reidloop.client import Client
from reidloop.errors import ApiError, ReidloopError

VISITORS = 20
SOUGHT = 7
ERASED = 12


def demo(exit: Annotated[bool, typer.Option("--exit", help="Stop when done.")] = False) -> None:
    """Search, learn two generated sites and erase, in a temporary service; then offer its dashboard."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    key = secrets.token_urlsafe(16)
    with (
        tempfile.TemporaryDirectory(prefix="reidloop-demo-") as scratch,
        _service(Path(scratch), key) as url,
        Client(url, key) as client,
    ):
        query = _search_visitors(client, Path(scratch))
        _learn_sites(client, Path(scratch))
        say("Searching again: the gallery has followed the new versions", "bold")
        show_matches(client.search("visitors", query, k=3))
        say(f"Erasing visitor-{ERASED}, and making a key that may only search the visitors", "bold")
        conclude(client, client.erase(f"visitor-{ERASED}", gallery="visitors"), True, False)
        client.create_key("front-desk", "search", galleries=["visitors"], expires_in_days=90)

        if not exit:
            say("The service stays up until Ctrl-C. In another terminal:", "bold")
            say(f"  export REIDLOOP_URL={url} REIDLOOP_API_KEY={key}")
            say(f"  {Path(sys.executable).with_name('reidloop')} models show")
            say(f"A photo to drop on the dashboard's search page: {query}")
            say("This link signs in to the dashboard, once:", "bold")
            say(f"  {client.sign_in_link(minutes=24 * 60)}")
            with suppress(KeyboardInterrupt):
                signal.pause()


def _learn_sites(client: Client, scratch: Path) -> None:
    from reidloop_engine.data.generated import GeneratedSite

    harbour, station = GeneratedSite(1, people=80), GeneratedSite(2, people=80)
    for name, folder, footage in (
        ("harbour", harbour.write(scratch / "harbour"), f"{harbour.people} generated people with their ids"),
        ("station", station.write_tracks(scratch / "station"), "generated tracks that nobody labelled"),
    ):
        say(f"Learning {name} from {footage}", "bold")
        conclude(client, client.upload(folder, name, recipe="quick"), True, False)
        show_models(list(client.models()))
    say("What is left of the uploads", "bold")
    show_domains(list(client.domains()))


def _search_visitors(client: Client, scratch: Path) -> Path:
    """Gives the photo that it searched with."""
    from reidloop_engine.data.generated import GeneratedSite

    _wait_for_starter(client)
    say(f"Enrolling {VISITORS} strangers from one camera, and seeking visitor-{SOUGHT} from another", "bold")
    strangers, query = GeneratedSite(3), scratch / f"visitor-{SOUGHT}.jpg"
    client.put_gallery("visitors", keep_images=True)
    for person in range(VISITORS):
        client.enrol("visitors", strangers.photo(person), person_id=f"visitor-{person}", camera="gate")
    query.write_bytes(strangers.photo(SOUGHT, camera=1))
    show_matches(client.search("visitors", query, k=3))
    return query


def _wait_for_starter(client: Client) -> None:
    """The service starts without it if the download is slow."""
    from reidloop_services.updates.starter import ON_ITS_WAY

    say("Getting the starter, which has learned no site. The first run downloads its backbone", "bold")
    while True:  # the service gives a download a deadline, and then names the failure
        try:
            client.model()
            return
        except ApiError as error:
            if ON_ITS_WAY not in str(error):
                raise
        time.sleep(1)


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
    own = {"REIDLOOP_ADMIN_KEY": key, "REIDLOOP_UPDATE_NICENESS": "0"}  # nobody searches while it learns
    url, log = f"http://127.0.0.1:{port}", scratch / "service.log"
    command = [sys.executable, "-m", "reidloop", "serve", f"--home={scratch / 'home'}", f"--port={port}"]
    with (
        httpx.Client(base_url=url) as http,
        log.open("w") as output,
        subprocess.Popen(command, env=environment | own, stdout=output, stderr=output) as server,
    ):
        try:
            while not _answers(http):
                if server.poll() is not None:
                    raise ReidloopError(f"The service did not start. {log.read_text()[-2000:]}")
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


def _answers(http: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return http.get("/readyz").is_success
    return False
