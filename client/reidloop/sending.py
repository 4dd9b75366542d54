"""Sending an archive: a small one as the body, a large one in parts that survive an interruption."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from reidloop import packing
from reidloop.connection import Connection, once, route
from reidloop.errors import ApiError, ReidloopError, UnreachableError
from reidloop.packing import OnProgress
from reidloop.retries import FOR_A_PART, NEVER
from reidloop.types import Job

LARGE_BYTES = 64 * 2**20
PART_BYTES = 16 * 2**20


class Target(NamedTuple):
    route: str
    destination: Mapping[str, str]  # the domain or the gallery
    query: Mapping[str, object]


def send_archive(
    api: Connection,
    target: Target,
    path: str | PathLike[str] | None,
    on_progress: OnProgress | None = None,
    idempotency_key: str | None = None,
) -> Job:
    headers = once(idempotency_key)

    def start(query: Mapping[str, object], **request: Any) -> Job:
        return api.start("POST", target.route, params=query, headers=headers, **request)

    if path is None:
        return start(target.query)
    source = Path(path)
    body = packing.stream(source, on_progress)
    if packing.size_of(source) < LARGE_BYTES:
        return start(target.query, content=body, retries=NEVER)  # a stream can be read only once

    parts = [{"size": len(part), "sha256": hashlib.sha256(part).hexdigest()} for part in _parts(source)]
    transfer_id = api.call("POST", route("transfers"), json={**target.destination, "parts": parts})["id"]

    def finish() -> Job:
        # The service joins the parts before it answers, in a time that grows with the archive.
        patient = httpx.Timeout(api.http.timeout.write, connect=api.http.timeout.connect, read=None)
        return start({**target.query, "transfer": transfer_id}, timeout=patient)

    try:
        job = finish()  # first, so that a wrong name or recipe is refused before any part is sent
    except ApiError as error:
        if error.code != "parts_missing":
            raise
        _send_missing(api, transfer_id, source, on_progress or (lambda sent, total: None))
        return finish()
    with suppress(ReidloopError):  # a repeat gets the first request's job, and leaves its transfer unused
        api.call("DELETE", route("transfers", transfer_id))
    return job


def _parts(source: Path) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in packing.stream(source):
        pending += chunk
        while len(pending) >= PART_BYTES:
            yield bytes(pending[:PART_BYTES])
            del pending[:PART_BYTES]
    if pending:
        yield bytes(pending)


def _send_missing(api: Connection, transfer_id: str, source: Path, on_progress: OnProgress) -> None:
    transfer = api.call("GET", route("transfers", transfer_id))
    missing, sent = set(transfer["missing"]), transfer["received_bytes"]
    on_progress(sent, transfer["bytes"])
    for number, part in enumerate(_parts(source)):
        if number in missing:
            _send_part(api, route("transfers", transfer_id, "parts", number), part)
            sent += len(part)
            on_progress(sent, transfer["bytes"])


def _send_part(api: Connection, path: str, part: bytes) -> None:
    try:
        with api.open("PUT", path, FOR_A_PART, content=part) as response:
            response.read()  # or the connection could not be used again
    except UnreachableError as error:
        raise UnreachableError(f"{error} The same upload will then go on where it stopped.") from error
