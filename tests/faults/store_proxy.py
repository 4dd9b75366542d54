"""A proxy on loopback that makes the object store down, slow or full."""

import re
import threading
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

DELAY_SECONDS = 0.4
FULL = b"<Error><Code>XMinioStorageFull</Code><Message>The drives are full.</Message></Error>"


class Harmed(NamedTuple):
    method: str
    stage_pid: int | None


class StoreProxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.endpoint = upstream, f"127.0.0.1:{self.server_port}"
        self.fault, self.harmed = None, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @contextmanager
    def failing(self, fault):
        """Gives the requests that meet the fault."""
        self.harmed, self.fault = [], fault
        try:
            yield self.harmed
        finally:
            self.fault = None

    def handle_error(self, request, client_address):
        """Its clients are killed in the middle of requests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.store = HTTPConnection(self.server.upstream)
        try:
            super().handle()
        finally:
            self.store.close()

    def forward(self):
        length, fault = int(self.headers.get("Content-Length", 0)), self.server.fault
        body = self.rfile.read(length)
        if len(body) < length:
            self.close_connection = True
        elif fault == "down":
            self._note_harm()
            self.close_connection = True
        elif fault == "full" and self.command == "PUT":
            self._note_harm()
            self._reply(507, [("Content-Type", "application/xml")], FULL)
        else:
            self.store.request(self.command, self.path, body, dict(self.headers))
            response = self.store.getresponse()
            content = response.read()
            if fault == "slow":
                self._note_harm()
                time.sleep(DELAY_SECONDS)
            self._reply(response.status, response.getheaders(), content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def _note_harm(self):
        stage = re.search(r"stage/(\d+)", self.headers.get("User-Agent", ""))
        self.server.harmed.append(Harmed(self.command, stage and int(stage[1])))

    def _reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)
