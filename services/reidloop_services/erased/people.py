"""Who was erased. A person is known by a digest, since an id may be a name."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.erased.tables import Erasure
from reidloop_services.jobs.tables import Job


def person_digest(owner_id: str, person_id: str) -> str:
    # A manifest cannot hold spaces around an id, and a rewritten archive has a manifest.
    return hashlib.sha256(f"{owner_id}:{person_id.strip()}".encode()).hexdigest()


@dataclass(frozen=True)
class Erased:
    """People who were erased from one domain or gallery."""

    owner_id: str
    erasure_ids: Mapping[str, int]  # by digest

    def erasure_of(self, person_id: str) -> int | None:
        return self.erasure_ids.get(person_digest(self.owner_id, person_id)) if person_id else None


def erased_people(session: Session, owner_id: str, since_job: int = 0) -> Erased:
    own = select(Erasure.person_digest, Erasure.id).join(Job).where(Erasure.owner_id == owner_id)
    rows = session.execute(own.where(Job.number > since_job).order_by(Erasure.id))
    return Erased(owner_id, {digest: erasure_id for digest, erasure_id in rows if digest})


def credit(session: Session, kind: str, counts: Mapping[int, int]) -> None:
    """Add to the tallies of these erasures. Whichever stage meets a person's images first removes them."""
    for erasure in session.scalars(select(Erasure).where(Erasure.id.in_(counts))):
        erasure.removed = erasure.removed | {kind: erasure.removed.get(kind, 0) + counts[erasure.id]}
