"""A budget for each request, and a reply for a search that stands still."""

import asyncio
import re
from contextlib import suppress
from time import monotonic

import structlog
from fastapi import HTTPException
from starlette.routing import get_route_path  # type: ignore[attr-defined]
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reidloop_api.problems import problem_for
from reidloop_services.core.errors import BusyError
from reidloop_services.core.settings import Settings
from reidloop_services.core.timeouts import Budget, within

SEARCH_PATH = re.compile(r"/(v1|ui)/galleries/[^/]+/search")
SLOWEST_BYTES_PER_SECOND = 1000


class Deadlines:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app, self.settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        is_search = scope["method"] == "POST" and bool(SEARCH_PATH.fullmatch(get_route_path(scope)))
        with within(Budget.of_request(self.settings, for_search=is_search)) as budget:
            exchange = _Exchange(receive, send, budget, self.settings.silent_client_seconds)
            if is_search:
                exchange.answer_if_still_for(self.settings.search_seconds, scope)
            try:
                with suppress(_UnreadError):
                    await self.app(scope, exchange.receive, exchange.send)
            finally:
                exchange.end()


class _UnreadError(Exception):
    """The client has stopped reading its reply."""


class _Exchange:
    """One request's traffic with its client."""

    def __init__(self, receive: Receive, send: Send, budget: Budget, silent_seconds: float) -> None:
        self._receive, self._send, self._budget = receive, send, budget
        self._silent_seconds = self._credit = silent_seconds
        self._awaits_body = self._is_replying = self._was_overdue = False
        self._departure: asyncio.Task[Message] | None = None
        self._alarm: asyncio.Task[None] | None = None

    async def receive(self) -> Message:
        if self._departure:
            return await asyncio.shield(self._departure)
        message = await self._next_chunk()
        self._budget.note_progress()
        if not message.get("more_body"):
            self._departure = asyncio.create_task(self._notice_departure())
        return message

    async def send(self, message: Message) -> None:
        if self._was_overdue:
            return
        self._is_replying = True
        try:
            async with asyncio.timeout(self._silent_seconds):
                await self._send(message)
        except TimeoutError:
            raise _UnreadError from None

    def answer_if_still_for(self, seconds: float, scope: Scope) -> None:
        self._alarm = asyncio.create_task(self._watch(seconds, scope))

    def end(self) -> None:
        for task in filter(None, (self._departure, self._alarm)):
            task.cancel()

    async def _next_chunk(self) -> Message:
        """Waiting spends credit and bytes earn it, so a trickle runs out just as silence does."""
        began, self._awaits_body = monotonic(), True
        try:
            async with asyncio.timeout(self._credit):
                message = await self._receive()
        except TimeoutError:
            detail = f"The body stopped, or nearly, for {self._silent_seconds:g} seconds. Send it again"
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        finally:
            self._awaits_body = False
        earned = len(message.get("body", b"")) / SLOWEST_BYTES_PER_SECOND
        self._credit = min(self._credit - (monotonic() - began) + earned, self._silent_seconds)
        return message

    async def _notice_departure(self) -> Message:
        message = await self._receive()
        self._budget.is_abandoned |= not self._is_replying
        return message

    async def _watch(self, seconds: float, scope: Scope) -> None:
        """No thread can be interrupted. So this answers for it, and it ends at its next check."""
        while (left := self._budget.progressed_at + seconds - monotonic()) > 0 or self._awaits_body:
            await asyncio.sleep(left if left > 0 else seconds)
        if self._is_replying:
            return
        self._was_overdue = self._budget.is_abandoned = True
        awaited = self._budget.awaited or "the model or the gallery's index to load, or for a free core"
        structlog.get_logger().warning("search overdue", awaited=awaited)
        detail = f"The search waited {seconds:g} seconds for {awaited}. Try again shortly."
        await problem_for(BusyError("unavailable", detail))(scope, self._receive, self._send)
