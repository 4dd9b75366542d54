"""Clients and disks that stop in the middle of things."""

import io
import socket
import subprocess
from contextlib import contextmanager, suppress
from functools import cache

import httpx
from PIL import Image

from tests.support.deployment import KEY


def begin_request(url, method, path, *, sent=bytes(1000), **request):
    """Sends only so much of the body, or all of it for None, and gives the open connection."""
    headers = {"Authorization": f"Bearer {KEY}"} | request.pop("headers", {})
    whole = httpx.Request(method, httpx.URL(url).join(path), headers=headers, **request)
    head = "".join(f"{name}: {value}\r\n" for name, value in whole.headers.items())
    connection = socket.create_connection((whole.url.host, whole.url.port), timeout=60)
    connection.sendall(f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode())
    connection.sendall(whole.read() if sent is None else sent)
    return connection


def status_of(connection):
    with connection:
        return int(connection.recv(12).split()[1])


@cache
def flat_png(side):
    """A small file of many pixels."""
    file = io.BytesIO()
    Image.new("1", (side, side)).save(file, "PNG")
    return file.getvalue()


@contextmanager
def small_disk(folder, mebibytes):
    """Mounting takes root."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "reidloop", folder]
    subprocess.run(mount, check=True, capture_output=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk):
    """Only for a `small_disk`."""
    assert disk.is_mount()
    ballast = disk / "ballast"
    try:
        with suppress(OSError), ballast.open("wb", buffering=0) as file:
            while file.write(bytes(2**20)):
                pass
        yield
    finally:
        ballast.unlink(missing_ok=True)
