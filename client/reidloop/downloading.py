"""Saving an export: checked against its checksum, and put in place only once it is whole."""

import base64
import hashlib
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import IO, TypedDict

import httpx

from reidloop.connection import Connection
from reidloop.errors import ReidloopError


class Pulled(TypedDict):
    version: int
    path: str
    sha256: str
    changed: bool  # False if the file was current already


def save_export(api: Connection, route: str, query: Mapping[str, str], target: Path) -> None:
    with api.open("GET", route, params=query) as response:
        _save(response, target)


def pull_export(api: Connection, route: str, query: Mapping[str, str], target: Path) -> Pulled:
    """The ETag is the file's own checksum, so nothing is kept beside it, and a damaged file is replaced."""
    sha256, headers = "", {}
    if target.is_file():
        with target.open("rb") as file:
            sha256 = _sha256_of(file)
        headers["If-None-Match"] = f'"{sha256}"'
    with api.open("GET", route, params=query, headers=headers) as response:
        if not {"repr-digest", "reidloop-model-version"} <= response.headers.keys():
            raise ReidloopError(
                "The reply has no checksum or no version. Check REIDLOOP_URL, and what a proxy passes on."
            )
        if changed := response.status_code != HTTPStatus.NOT_MODIFIED:
            sha256 = _save(response, target)
    version = int(response.headers["reidloop-model-version"])
    return Pulled(version=version, path=str(target), sha256=sha256, changed=changed)


def _sha256_of(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := file.read(2**20):
        digest.update(chunk)
    return digest.hexdigest()


def _save(response: httpx.Response, target: Path) -> str:
    digest, stated = hashlib.sha256(), response.headers.get("repr-digest")  # a proxy may drop it
    with _replacing(target) as file:
        for chunk in response.iter_bytes():
            digest.update(chunk)
            file.write(chunk)
        if stated and f"sha-256=:{base64.b64encode(digest.digest()).decode()}:" not in stated:
            raise ReidloopError(
                f"The download does not match its checksum, so {target} was not saved. Try again."
            )
    return digest.hexdigest()


@contextmanager
def _replacing(target: Path) -> Iterator[IO[bytes]]:
    if target.exists() and not target.is_file():  # a pipe, say
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as file:
            yield file
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
