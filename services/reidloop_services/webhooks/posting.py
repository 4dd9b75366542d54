"""One request to a receiver."""

import asyncio
import ssl
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import httpx


class Answer(NamedTuple):
    outcome: str
    status: int = 0
    retry_after: int = 0  # seconds

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300


def post(url: str, headers: Mapping[str, str], body: str, seconds: float) -> Answer:
    """It is asynchronous inside, since httpx's own timeouts start again with every byte."""
    try:
        return asyncio.run(asyncio.wait_for(_exchange(url, headers, body), seconds))
    except TimeoutError:
        return Answer(f"No answer within {seconds:g} seconds")
    except httpx.ConnectError as error:
        return Answer(f"No connection: {str(error)[:200]}")
    except (httpx.HTTPError, httpx.InvalidURL) as error:  # its text may quote the receiver
        return Answer(f"No valid answer: {type(error).__name__}")


async def _exchange(url: str, headers: Mapping[str, str], body: str) -> Answer:
    """No redirect or proxy can lead it to another host, and the reply's body is never read."""
    sent = {"Content-Type": "application/json", "User-Agent": "reidloop", **headers}
    async with (
        httpx.AsyncClient(
            verify=_authorities(), trust_env=False, follow_redirects=False, timeout=None
        ) as http,
        http.stream("POST", url, headers=sent, content=body) as reply,
    ):
        wait = reply.headers.get("retry-after", "")
        return Answer(
            f"HTTP {reply.status_code}", reply.status_code, int(wait[:9]) if wait.isdecimal() else 0
        )


@cache
def _authorities() -> ssl.SSLContext:
    return httpx.create_ssl_context()  # it heeds SSL_CERT_FILE
