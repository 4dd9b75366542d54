"""The file of `reidloop erasures --export`. Format 1 has the erasures alone."""

from datetime import datetime

from pydantic import BaseModel, Field, ValidationError

from reidloop_services.backups.restrictions import Restrictions
from reidloop_services.errors import InvalidError
from reidloop_services.privacy.schemas import ErasureView

FORMAT = 2
ERASED = "whoever was erased since is back"
RESTRICTED = (
    "a key that was revoked since works again, each gallery has the retention and keep_images that it had "
    "then, and the ids of items that were enrolled since will be given to new items"
)


class ErasureList(BaseModel):
    format: int = Field(le=FORMAT)
    erasures: list[ErasureView]
    restrictions: Restrictions | None = None


def parse_erasures(content: bytes) -> ErasureList:
    """A bare list may be one page of many, and is refused."""
    try:
        listed = ErasureList.model_validate_json(content.decode("utf-8-sig"))
    except (ValidationError, UnicodeDecodeError):
        raise InvalidError(
            "unusable_erasures",
            "The list of erasures cannot be read, or comes from a newer release. "
            "Make it with `reidloop erasures --export FILE`.",
        ) from None
    if any(entry.digest_withheld for entry in listed.erasures):  # each would delete its whole site or gallery
        raise InvalidError(
            "unusable_erasures", "The list does not say who was erased. Export it with an admin's key."
        )
    return listed


def what_is_unknown(listed: ErasureList | None, backed_up_at: datetime) -> str:
    def unknown(cause: str, since: datetime, *effects: str) -> str:
        moment = since.isoformat(timespec="seconds")
        return f"{cause}, the restore cannot know what changed after {moment}: {', '.join(effects)}."

    if listed is None:
        return unknown("Without --erasures", backed_up_at, ERASED, RESTRICTED)
    if listed.restrictions is None:
        return unknown("With a list of erasures alone (format 1)", backed_up_at, RESTRICTED)
    if listed.restrictions.as_of < backed_up_at:
        return unknown("With a list that is older than the backup", backed_up_at, ERASED, RESTRICTED)
    return unknown("Even with this list", listed.restrictions.as_of, ERASED, RESTRICTED)
