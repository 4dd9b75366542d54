"""Names, ids and times that users give."""

from datetime import datetime
from typing import Annotated

from pydantic import BeforeValidator

from reidloop_engine.data.image_set import clean_id
from reidloop_engine.data.listing import MAX_ID_LENGTH, is_valid_id, parse_time
from reidloop_services.core.errors import InvalidError

MAX_NAME_LENGTH = 100
# pydantic would read 20260105 as seconds since 1970.
Moment = Annotated[datetime, BeforeValidator(lambda text: parse_time(str(text)))]


def is_valid_name(name: str) -> bool:
    """Any text that can be one segment of a URL's path."""
    fits = 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()
    return fits and name == name.strip() and "/" not in name and name not in (".", "..")


def require_name(name: str) -> None:
    if not is_valid_name(name):
        raise InvalidError(
            "invalid_name",
            f"{name[:MAX_NAME_LENGTH]!r} cannot be a name. Use 1 to {MAX_NAME_LENGTH} printable characters, "
            "with no slash and no space at either end.",
        )


def as_stored(text: str) -> str:
    """The spelling to look an item's id up by. One of spaces alone must not turn into no filter at all."""
    return clean_id(text) or text


def require_ids(*ids: str | None) -> None:
    if not all(is_valid_id(text) for text in ids if text):
        raise InvalidError(
            "invalid_id",
            f"A person or camera id may have {MAX_ID_LENGTH} characters, and no control character.",
        )
