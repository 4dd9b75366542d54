"""How values read on a page."""

import json
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from reidloop_api.dashboard.wording import label, worded
from reidloop_services.core.db.base import now
from reidloop_services.jobs.service import URGENCY, StageView

NOTHING = "\N{EN DASH}"
UNITS = (("days", 86400), ("h", 3600), ("min", 60), ("s", 1))
OF_A_RECORDING = (
    "recording",
    "frame",
    "first_frame",
    "last_frame",
    "second",
    "last_second",
    "box",
    "last_box",
)


def duration(seconds: float | None) -> str:
    """In the largest unit that it fills twice, so 90 minutes stay minutes."""
    if seconds is None:
        return NOTHING
    for unit, length in UNITS:
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def relative(moment: datetime) -> str:
    seconds = (now() - moment).total_seconds()
    if abs(seconds) < 10:
        return "just now"
    return f"{duration(seconds)} ago" if seconds > 0 else f"in {duration(-seconds)}"


def utc(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def figure(value: float | None, digits: int = 1) -> str:
    return NOTHING if value is None else f"{value:,.{digits}f}"


def exactly(value: float) -> str:
    """For a field, which must send back the number that it was given."""
    return repr(value).removesuffix(".0")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def own_metadata(metadata: Mapping[str, object]) -> dict[str, object]:
    """Leaves out what a page says in words, and the places in a recording that only programs need."""
    unshown = OF_A_RECORDING if "recording" in metadata else ("second",)
    return {name: value for name, value in metadata.items() if name not in unshown}


def page_image(image_url: str) -> str:
    """A memory image's path on the API, as the one that takes a session."""
    return image_url.replace("/v1/domains/", "/ui/sites/", 1)


def urgent_first(parts: Iterable[StageView]) -> list[StageView]:
    return sorted(parts, key=lambda part: URGENCY.index(part.state))


FILTERS: dict[str, Callable[..., object]] = {
    format.__name__: format
    for format in (
        duration,
        relative,
        utc,
        figure,
        exactly,
        counted,
        as_json,
        label,
        worded,
        own_metadata,
        page_image,
        urgent_first,
    )
}
