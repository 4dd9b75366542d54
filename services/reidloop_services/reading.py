"""What the user says of how an archive is to be read."""

from pydantic import BaseModel, Field

from reidloop_engine.data.layouts import LAYOUTS, check_reading
from reidloop_engine.errors import DataError
from reidloop_services.errors import InvalidError
from reidloop_services.names import require_ids


class Reading(BaseModel):
    pattern: str | None = Field(
        None,
        description="What the parts of a path are, such as `{camera}/{person}/*`; also `{split}`, `{track}`",
    )
    unknown_id: str | None = Field(None, description="The person id that means unknown, such as `-1`")

    def require_sense(self, layout: str | None = None, *, gallery: bool = False) -> None:
        require_ids(self.unknown_id)
        if layout and layout not in LAYOUTS:
            raise InvalidError(
                "unknown_layout", f"There is no layout {layout!r}. Choose one of: {', '.join(LAYOUTS)}."
            )
        try:
            check_reading(layout or None, self.pattern or None, gallery=gallery)
        except DataError as error:
            raise InvalidError("invalid_pattern", str(error)) from None
