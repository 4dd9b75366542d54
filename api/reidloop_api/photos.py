"""Images in a form."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response, UploadFile
from starlette.types import Message

from reidloop_api.guard import GuardedRoute
from reidloop_engine.data.images import MAX_BYTES
from reidloop_services.errors import TooLargeError
from reidloop_services.models.serving import Photo

MAX_BODY_BYTES = 256 * 2**20


class BoundedRoute(GuardedRoute):
    """Limits the bodies that FastAPI parses whole. Archives stream, and have a limit of their own."""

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
                message = await request.receive()
                received += len(message.get("body", b""))
                return message

            return await handler(Request(request.scope, receive))

        return bounded if self.body_field else handler


def read_photos(files: list[UploadFile]) -> list[Photo]:
    for file in files:
        if (file.size or 0) > MAX_BYTES:
            detail = (
                f"{file.filename} passes the limit of {MAX_BYTES:,} bytes for an image. Send the crop alone."
            )
            raise TooLargeError("image_too_large", detail)
    return [Photo(file.filename or "unnamed", file.file.read()) for file in files]
