import socket
import threading
from contextlib import ExitStack, contextmanager
from functools import cache

import httpx
import pytest
import uvicorn

from reidloop_api.app import create_app
from reidloop_api.dashboard.rendering import make_templates
from tests.support.deployment import KEY
from tests.support.servers import NO_TLS

_templates = cache(make_templates)  # Each app would otherwise compile them all again.


@contextmanager
def _serving(context):
    app = create_app(context, KEY, ping_broker=lambda: None)
    app.state.templates = _templates()
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            headers = {"Authorization": f"Bearer {KEY}"}
            with httpx.Client(base_url=url, headers=headers, timeout=60, verify=NO_TLS) as http:
                http.app = app
                yield http
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve():
    """Starts the API on a context, in this process and with no worker. Gives a client with the admin key."""
    with ExitStack() as stack:
        yield lambda context: stack.enter_context(_serving(context))


@pytest.fixture
def api(context, serve):
    return serve(context)
