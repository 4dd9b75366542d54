import sys

import httpx
import pytest

from reidloop.cli.main import main


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command's `main` in this process, and gives what it printed."""

    def run(*arguments, status=0):
        monkeypatch.setattr("sys.argv", ["reidloop", *map(str, arguments)])
        monkeypatch.setattr("sys.excepthook", sys.excepthook)  # typer sets its own
        with pytest.raises(SystemExit) as exit:
            main()
        printed = capsys.readouterr()
        assert (exit.value.code or 0) == status, printed
        return printed

    return run


@pytest.fixture
def scripted(monkeypatch):
    """Takes the service's replies, or the errors of the line, in order; the last one repeats.

    Gives the list of the requests. Time passes only by sleeping, and takes none.
    """
    requests, now = [], [0.0]

    def script(*replies):
        def answer(_, request):
            request.read()
            requests.append(request)
            reply = replies[min(len(requests), len(replies)) - 1]
            if isinstance(reply, Exception):
                raise reply
            return httpx.Response(reply.status_code, headers=reply.headers, content=reply.content)

        monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
        return requests

    def sleep(seconds):
        now[0] += seconds

    monkeypatch.setattr("reidloop.connection.sleep", sleep)
    monkeypatch.setattr("reidloop.jobs.sleep", sleep)
    monkeypatch.setattr("reidloop.jobs.monotonic", lambda: now[0])
    monkeypatch.setenv("REIDLOOP_API_KEY", "key")
    return script
