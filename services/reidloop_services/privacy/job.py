"""An erasure, of a person or of a whole site or gallery: what it is asked, what it gives, and its stage."""

from collections.abc import Sequence

from pydantic import BaseModel
from sqlalchemy.orm import Session

from reidloop_services.core.db.base import now
from reidloop_services.core.errors import ConflictError, NotFoundError
from reidloop_services.core.personal_data import Erasing
from reidloop_services.jobs.kinds import JobKind, Step
from reidloop_services.jobs.tables import Job


class AcceptedErasure(BaseModel):
    """What the transaction that accepted it knew. It names a `domain` or a `gallery`."""

    domain: str | None = None
    gallery: str | None = None
    not_removed: list[str]
    restarted_jobs: list[str] = []
    not_found: int = 0  # ids, tracks, items and grouped people under which nothing was stored
    left_item_ids: list[int] = []  # they stay, though the gallery grouped them with erased items
    left_grouped_people: list[int] = []  # whose those are
    site_erasures: list[str] = []  # the jobs that erase a gallery's items from the sites that learned them
    repeats: str | None = None  # the job whose erasure a restore applies again


class Receipt(AcceptedErasure):
    removed: dict[str, int]
    completed_at: str
    undeleted_objects: int = 0  # the store refuses; `removed` counts what they hold all the same


class Progress(BaseModel):
    rewritten: bool = False
    waiting_for: str | None = None


ERASE = Step(
    "erase", "control", "reidloop_services.privacy.erase_stage:run_erasure", Progress, only_deletes=True
)
ERASURE = JobKind(
    "erasure", AcceptedErasure, Receipt, (ERASE,), before_retry="reidloop_services.privacy.job:prepare_retry"
)


def prepare_retry(_: Session, job: Job) -> None:
    if job.error and job.error["code"] == "person_not_found":
        raise ConflictError("job_not_retryable", "The erasure found nothing. Request a new one.")


# What an erasure says of itself, above all of what it did not reach.

BACKUPS = "Backups made earlier still hold the data."
DIGEST = "A digest of the person's id stays in the list of erasures."


def notes_on(erasing: Erasing) -> list[str]:
    of_sites = [f"In the site {one.place.name!r}: {note}" for one in erasing.onward for note in one.notes]
    return [*erasing.notes, *of_sites, BACKUPS, *([DIGEST] if erasing.people else [])]


def receipt_for(request: AcceptedErasure, removed: dict[str, int], remnants: Sequence[str] = ()) -> Receipt:
    outcome = {"removed": removed, "not_removed": [*request.not_removed, *remnants]}
    return Receipt(**request.model_dump(exclude_unset=True) | outcome, completed_at=now().isoformat())


def nothing_stored(place: str | None) -> NotFoundError:
    return NotFoundError(
        "person_not_found",
        f"Nothing is stored under that person id or track in {place!r}. If the person was in a "
        "site's footage, the model's weights may still have learned from them. Check the id, or look for "
        "the person by photo.",
    )
