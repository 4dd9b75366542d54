"""A page's images are named in the page's own entry of the audit log, and get none of their own.

The page signs each address. An image that is fetched without that, later or in another session, is logged.
"""

import hmac
from time import time
from urllib.parse import unquote

from fastapi import Depends, Request

from reidloop_api.dashboard.cookies import session_secret
from reidloop_api.guard import EventDep
from reidloop_services.access.roles import Effect

VALID_SECONDS = 600


def shown(request: Request, address: str, number: int | None = None) -> str:
    """The address, signed. The log knows the image by that number, or else by the last one in its path."""
    event, (path, _, query) = request.state.event, address.partition("?")
    assert event.action.effect is Effect.DISCLOSES, "a page that shows images must enter the audit log"
    event.images.append(number or int(next(filter(str.isdecimal, reversed(path.split("/"))))))
    signature = _signed(request, unquote(path), int(time()) + VALID_SECONDS)
    return f"{address}{'&' if query else '?'}shown={signature}"


async def _skip_entry_if_signed(request: Request, event: EventDep, shown: str = "") -> None:
    until = shown.partition("-")[0]
    if until.isdecimal() and len(until) < 20 and int(until) > time():
        expected = _signed(request, request.scope["path"], int(until))
        if hmac.compare_digest(shown.encode(), expected.encode()):
            event.action = event.action.previewed()


LOGGED_WITH_ITS_PAGE = [Depends(_skip_entry_if_signed)]


def _signed(request: Request, path: str, until: int) -> str:
    message = f"image {until} {session_secret(request)} {path}".encode()
    return f"{until}-{hmac.digest(request.app.state.signing_key, message, 'sha256').hex()[:32]}"
