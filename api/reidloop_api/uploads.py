"""Reading what a request uploads: an archive from its raw stream, a chunk at a time, or images in a form."""

from collections.abc import AsyncIterator, Iterator
from typing import Annotated, TypeVar

from anyio import from_thread
from fastapi import Depends, Form, Request, UploadFile
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from reidloop_api.dependencies import ContextDep
from reidloop_engine.data.images import MAX_BYTES, MAX_PHOTO_BYTES, MAX_PIXELS, count_pixels
from reidloop_services.core.errors import InvalidError, TooLargeError
from reidloop_services.core.storage.store import upload_too_large
from reidloop_services.models.detection import PersonFinder, parse_box
from reidloop_services.models.schemas import Photo
from reidloop_services.models.serving import require_image_count

Value = TypeVar("Value")
Boxes = Annotated[
    list[str] | None,
    Form(description="The person, as `left,top,width,height` in pixels. One, or one for each image"),
]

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
    photos = [Photo(file.filename or "unnamed", file.file.read(MAX_PHOTO_BYTES + 1)) for file in files]
    counts = [count_pixels(photo.content) for photo in photos]
    for photo, count in zip(photos, counts, strict=True):
        if len(photo.content) > (limit := MAX_PHOTO_BYTES if count > MAX_PIXELS else MAX_BYTES):
            detail = f"{photo.name} passes the limit of {limit:,} bytes for an image. Send the crop alone."
            raise TooLargeError("image_too_large", detail)
    if (pixels := sum(counts)) > MAX_REQUEST_PIXELS:
        raise TooLargeError(
            "too_many_pixels",
            f"The images have {pixels:,} pixels in all, and the limit for a request is "
            f"{MAX_REQUEST_PIXELS:,}. Send the crops alone, or fewer images at a time.",
        )
    return photos


def read_crops(finder: PersonFinder, files: list[UploadFile], boxes: list[str] | None) -> list[Photo]:
    """Gives a crop of one person for each image, which may also be a whole frame or a photo."""
    photos = read_photos(files)
    require_image_count(len(photos))
    return finder.crops(photos, for_each("box", [*map(parse_box, boxes or ())], len(photos)))


def for_each(field: str, values: list[Value] | None, count: int) -> list[Value | None]:
    if not values:
        return [None] * count
    if len(values) not in (1, count):
        detail = f"There are {count} images and {len(values)} values of {field}. Give one, or one for each."
        raise InvalidError("field_count", detail)
    return [*values] * (count // len(values))
