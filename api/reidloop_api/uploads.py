"""Reading what a request uploads: an archive from its raw stream, a chunk at a time, or images in a form."""

from collections.abc import AsyncIterator, Iterator
from typing import Annotated

from anyio import from_thread
from fastapi import Depends, Request, UploadFile
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from reidloop_api.dependencies import ContextDep
from reidloop_engine.data.images import MAX_BYTES, count_pixels
from reidloop_services.core.errors import InvalidError, TooLargeError
from reidloop_services.core.storage.store import upload_too_large
from reidloop_services.models.schemas import Photo

_BINARY = {"type": "string", "format": "binary"}
ARCHIVE_BODY = {
    "requestBody": {
        "description": "A zip, tar or tar.gz",
        "content": {
            "application/octet-stream": {"schema": _BINARY},
            "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _BINARY}}},
        },
    }
}
RAW_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": {"schema": _BINARY}}}}

MAX_REQUEST_PIXELS = 600_000_000  # 256 frames of full HD. A small file can take a second to decode


async def _archive(request: Request, context: ContextDep) -> Iterator[bytes]:
    """Nothing is read until the route, which runs in a worker thread, asks for it."""
    if int(request.headers.get("content-length", 0)) > context.settings.max_upload_bytes:
        raise upload_too_large(context.settings.max_upload_bytes)
    chunks = _pull(request.stream())
    content_type, options = parse_options_header(request.headers.get("content-type"))
    if content_type.lower() == b"multipart/form-data":
        return _FileField(options.get(b"boundary", b"")).read(chunks)
    return chunks


async def _raw_body(request: Request) -> Iterator[bytes]:
    return _pull(request.stream())


Archive = Annotated[Iterator[bytes], Depends(_archive)]
RawBody = Annotated[Iterator[bytes], Depends(_raw_body)]
STREAMS = (_archive, _raw_body)


def _pull(stream: AsyncIterator[bytes]) -> Iterator[bytes]:
    async def next_chunk() -> bytes | None:
        return await anext(stream, None)

    return iter(lambda: from_thread.run(next_chunk), None)


def _bad_multipart(cause: str) -> InvalidError:
    return InvalidError(
        "invalid_multipart",
        f"The multipart body {cause}. Send the archive as its one field, `file`, and options in the URL.",
    )


class _FileField:
    def __init__(self, boundary: bytes) -> None:
        self.boundary = boundary
        self.header_name = self.header_value = b""
        self.field_name: bytes | None = None
        self.content: list[bytes] = []
        self.parts = 0
        self.complete = False

    def read(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            parser = MultipartParser(
                self.boundary,
                {
                    "on_header_field": self._on_header_name,
                    "on_header_value": self._on_header_value,
                    "on_header_end": self._on_header_end,
                    "on_headers_finished": self._on_headers_finished,
                    "on_part_data": self._on_data,
                    "on_end": self._on_end,
                },
            )
            for chunk in chunks:
                parser.write(chunk)
                yield from self.content
                self.content.clear()
        except FormParserError:
            raise _bad_multipart("is malformed") from None
        if not self.complete:
            raise _bad_multipart("ends too early")

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self.header_name += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self.header_value += data[start:end]

    def _on_header_end(self) -> None:
        if self.header_name.lower() == b"content-disposition":
            self.field_name = parse_options_header(self.header_value)[1].get(b"name")
        self.header_name = self.header_value = b""

    def _on_headers_finished(self) -> None:
        self.parts += 1
        if self.field_name != b"file" or self.parts > 1:
            name = (self.field_name or b"").decode(errors="replace")[:100]
            raise _bad_multipart(f"has the extra field {name!r}")

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        self.content.append(data[start:end])

    def _on_end(self) -> None:
        self.complete = True


def read_photos(files: list[UploadFile]) -> list[Photo]:
    for file in files:
        if (file.size or 0) > MAX_BYTES:
            detail = (
                f"{file.filename} passes the limit of {MAX_BYTES:,} bytes for an image. Send the crop alone."
            )
            raise TooLargeError("image_too_large", detail)
    photos = [Photo(file.filename or "unnamed", file.file.read()) for file in files]
    if (pixels := sum(count_pixels(photo.content) for photo in photos)) > MAX_REQUEST_PIXELS:
        raise TooLargeError(
            "too_many_pixels",
            f"The images have {pixels:,} pixels in all, and the limit for a request is "
            f"{MAX_REQUEST_PIXELS:,}. Send the crops alone, or fewer images at a time.",
        )
    return photos
