"""What an erasure says of itself, above all of what it did not reach."""

from collections.abc import Sequence

from reidloop_services.core.db.base import now
from reidloop_services.core.errors import NotFoundError
from reidloop_services.core.personal_data import Erasing
from reidloop_services.privacy.job import AcceptedErasure, Receipt

BACKUPS = "Backups made earlier still hold the data."
DIGEST = "A digest of the person's id stays in the list of erasures."


def notes_on(erasing: Erasing) -> list[str]:
    return [*erasing.notes, BACKUPS, *([DIGEST] if erasing.people else [])]


def receipt(request: AcceptedErasure, removed: dict[str, int], remnants: Sequence[str] = ()) -> Receipt:
    outcome = {"removed": removed, "not_removed": [*request.not_removed, *remnants]}
    return Receipt(**request.model_dump(exclude_unset=True) | outcome, completed_at=now().isoformat())


def nothing_stored(place: str | None) -> NotFoundError:
    return NotFoundError(
        "person_not_found",
        f"Nothing is stored under that person id or track in {place!r}. If the person was in a "
        "site's footage, the model's weights may still have learned from them. Check the id, or look for "
        "the person by photo.",
    )
