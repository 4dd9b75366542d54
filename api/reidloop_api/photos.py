"""Images in a form."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response, UploadFile, params
from starlette.types import Message

from reidloop_api.guard import GuardedRoute
from reidloop_engine.data.images import MAX_BYTES
from reidloop_services.errors import TooLargeError
from reidloop_services.models.serving import Photo

MAX_BODY_BYTES = 256 * 2**20
SILENT_SECONDS = 60  # a sender that has gone must not keep its place in the queue


class BoundedRoute(GuardedRoute):
    """Limits the bodies that FastAPI parses whole. Archives stream, and have a limit of their own.

    A request with images also needs a place in the network's queue, before its body is read.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def bounded(request: Request) -> Response:
            declared, received = int(request.headers.get("content-length", 0)), 0

            async def receive() -> Message:
                nonlocal received
                if max(declared, received) > MAX_BODY_BYTES:
                    raise HTTPException(
                        413, f"The body passes the limit of {MAX_BODY_BYTES:,} bytes. Split it"
                    )
                message = await _next_message(request)
                received += len(message.get("body", b""))
                return message

            return await handler(Request(request.scope, receive))

        async def queued(request: Request) -> Response:
            with request.app.state.admission.place(self.endpoint.__dict__["action"]):
                return await bounded(request)

        if self.body_field is None:
            return handler
        return queued if isinstance(self.body_field.field_info, params.File) else bounded


async def _next_message(request: Request) -> Message:
    try:
        async with asyncio.timeout(SILENT_SECONDS):
            return await request.receive()
    except TimeoutError:
        raise HTTPException(408, f"The body stopped for {SILENT_SECONDS} seconds. Send it again") from None


def read_photos(files: list[UploadFile]) -> list[Photo]:
    for file in files:
        if (file.size or 0) > MAX_BYTES:
            detail = (
                f"{file.filename} passes the limit of {MAX_BYTES:,} bytes for an image. Send the crop alone."
            )
            raise TooLargeError("image_too_large", detail)
    return [Photo(file.filename or "unnamed", file.file.read()) for file in files]
