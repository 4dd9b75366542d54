"""Revocations as they travel to a restored installation."""

from collections.abc import Iterable

from pydantic import AwareDatetime, BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.access.tables import ApiKey


class Revocation(BaseModel):
    id: int
    created_at: AwareDatetime  # another installation has a key with the same id
    revoked_at: AwareDatetime


def list_revocations(session: Session) -> list[Revocation]:
    revoked = session.scalars(select(ApiKey).where(ApiKey.revoked_at.is_not(None)).order_by(ApiKey.id))
    return [Revocation.model_validate(key, from_attributes=True) for key in revoked]


def revoke_again(session: Session, revocations: Iterable[Revocation]) -> list[str]:
    """Gives the names of the keys that were not yet revoked here."""
    times = {(one.id, one.created_at): one.revoked_at for one in revocations}
    keys = session.scalars(select(ApiKey).where(ApiKey.revoked_at.is_(None))).all()
    for key in keys:
        key.revoked_at = times.get((key.id, key.created_at))
    return sorted(key.name for key in keys if key.revoked_at)
