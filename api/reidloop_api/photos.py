"""Images in a form."""

from fastapi import UploadFile

from reidloop_engine.data.images import MAX_BYTES, count_pixels
from reidloop_services.core.errors import TooLargeError
from reidloop_services.models.schemas import Photo

MAX_REQUEST_PIXELS = 600_000_000  # 256 frames of full HD. A small file can take a second to decode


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
