"""Finding the service and its key, sending requests again when that is safe, and reading the replies."""

import os
import random
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from time import sleep
from typing import Any, NamedTuple, cast
from urllib.parse import quote

import httpx

from reidloop.errors import ApiError, ReidloopError, UnreachableError
from reidloop.types import Job

LONGEST_WAIT_SECONDS = 30

DEFAULT_URL = "http://127.0.0.1:8000"
LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")


# Which failed requests are sent again, when, and how often.


class Retries(NamedTuple):
    most: int
    after_any_outage: bool = False  # for a request that does no harm if it arrives twice

    def pause(self, error: ReidloopError, tries: int) -> float | None:
        """The seconds until the next try, or None if there is to be none."""
        if tries > self.most:
            return None
        if isinstance(error, ApiError) and error.status in (429, 503) and error.retry_after is not None:
            if error.retry_after > LONGEST_WAIT_SECONDS and not self.after_any_outage:
                return None
            # Those refused together must not return together.
            return min(error.retry_after, LONGEST_WAIT_SECONDS) * random.uniform(1, 2)
        return 2.0 ** (tries - 1) if self.after_any_outage and is_outage(error) else None


NEVER = Retries(0)
WHEN_ASKED = Retries(3)
FOR_A_PART = Retries(5, after_any_outage=True)


def is_outage(error: ReidloopError) -> bool:
    """The service, or a proxy before it, is away or busy, and may come back."""
    if isinstance(error, ApiError):
        return error.status in (429, 502, 503, 504)
    return isinstance(error, UnreachableError)


def find_key(url: str) -> str | None:
    """The admin key of this machine's service is never offered to another host."""
    if key := os.environ.get("REIDLOOP_API_KEY"):
        return key
    if httpx.URL(url).host not in LOCAL_HOSTS:
        return None
    if key := os.environ.get("REIDLOOP_ADMIN_KEY"):
        return key
    path = Path(os.environ.get("REIDLOOP_HOME") or "~/.reidloop").expanduser() / "admin.key"
    return path.read_text().strip() if path.is_file() else None


def route(*segments: object) -> str:
    """Each segment stays one segment, whatever a user put into it."""
    if any(str(segment) in ("", ".", "..") or "/" in str(segment) for segment in segments):
        raise ReidloopError(f"{segments[1]!r} cannot be a name: it is empty, or dots, or holds a slash.")
    return "/v1/" + "/".join(quote(str(segment), safe="") for segment in segments)


def given(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def once(key: str | None) -> dict[str, str]:
    """The header with which a repeated request has no second effect."""
    if key is None:
        return {}
    if not (key and key.isascii() and key.isprintable() and key == key.strip()):  # no header can carry it
        raise ReidloopError("An idempotency key is printable ASCII, with no space at either end. Use a UUID.")
    return {"Idempotency-Key": key}


class Connection:
    def __init__(self, url: str | None, api_key: str | None, timeout: float) -> None:
        self.url = url or os.environ.get("REIDLOOP_URL") or DEFAULT_URL
        key = api_key or find_key(self.url)
        headers = {b"Authorization": f"Bearer {key}".encode()} if key else {}
        self.http = httpx.Client(
            base_url=self.url, headers=headers, timeout=httpx.Timeout(timeout, connect=10)
        )

    @contextmanager
    def open(
        self, method: str, path: str, retries: Retries = WHEN_ASKED, **request: Any
    ) -> Iterator[httpx.Response]:
        with closing(self._accepted(method, path, retries, request)) as response, self._reaching():
            yield response

    def _accepted(self, method: str, path: str, retries: Retries, request: dict[str, Any]) -> httpx.Response:
        tries = 0
        while True:
            tries += 1
            try:
                with self._reaching():
                    response = self.http.send(self.http.build_request(method, path, **request), stream=True)
                    if response.is_success or response.status_code == httpx.codes.NOT_MODIFIED:
                        return response
                    with closing(response):
                        raise _refusal(response)
            except ReidloopError as error:
                if (pause := retries.pause(error, tries)) is None:
                    raise
                sleep(pause)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise UnreachableError(
                f"The service at {self.url} does not answer ({error}). "
                "Start `reidloop serve`, or set REIDLOOP_URL."
            ) from error

    def call(self, method: str, path: str, **request: Any) -> Any:
        with self.open(method, path, **request) as response:
            response.read()
        try:
            return response.json()
        except ValueError:
            detail = f"{response.url} answered with something other than JSON. Check REIDLOOP_URL."
            raise ApiError(response.status_code, "http_error", detail) from None

    def start(self, method: str, path: str, **request: Any) -> Job:
        """For the routes that answer with the job that they began."""
        return cast(Job, self.call(method, path, **request)["job"])

    def download(self, path: str, target: Path, **params: object) -> Path:
        with self.open("GET", path, params=given(**params)) as response, target.open("wb") as file:
            file.writelines(response.iter_bytes())
        return target

    def pages(self, path: str, **params: object) -> Iterator[Any]:
        cursor = None
        while True:
            page = self.call("GET", path, params=given(cursor=cursor, **params))
            yield from page["items"]
            if not (cursor := page["next"]):
                return


def _refusal(response: httpx.Response) -> ApiError:
    response.read()
    if response.headers.get("content-type", "").startswith("application/problem+json"):
        problem = response.json()
        wait = response.headers.get("retry-after", "")
        retry_after = int(wait) if wait.isdecimal() else None
        return ApiError(
            response.status_code, problem["code"], problem["detail"], retry_after, problem.get("people", ())
        )
    detail = f"{response.url} answered {response.status_code} {response.reason_phrase}."
    return ApiError(response.status_code, "http_error", detail)
