"""A webhook's receiver on the loopback interface."""

import base64
import hmac
import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Message(NamedTuple):
    path: str
    headers: dict
    body: bytes

    def is_signed_with(self, secret):
        sent = self.headers["webhook-timestamp"]
        content = f"{self.headers['webhook-id']}.{sent}.".encode() + self.body
        digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), content, "sha256")
        signatures = self.headers["webhook-signature"].split()
        return f"v1,{base64.b64encode(digest).decode()}" in signatures and abs(time.time() - int(sent)) < 300

    @property
    def event(self):
        parsed = json.loads(self.body)
        return parsed["type"], parsed["data"]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.messages.append(Message(self.path, dict(self.headers), body))
        if self.path == "/trickle":
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nEndless: ")
                while not self.server.closing.wait(0.05):
                    self.wfile.write(b"a")
            return
        self.send_response(self.server.status)
        for name, value in self.server.reply_headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    """It answers with its `status` and `reply_headers`, except on /trickle, where the answer never ends."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.messages, server.status, server.reply_headers = [], 204, {}
        server.closing = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
