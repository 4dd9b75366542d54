"""Creating, checking and revoking API keys.

Each has 256 random bits, so a fast hash is as safe as a slow one.
"""

import hashlib
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel
from sqlalchemy import Row, bindparam, select
from sqlalchemy.orm import Session

from reidloop_services.access.roles import Caller
from reidloop_services.access.schemas import KeyOptions, KeyView, NewKey
from reidloop_services.access.tables import ApiKey
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import InvalidError, NotFoundError, UnauthorizedError
from reidloop_services.core.names import require_name
from reidloop_services.core.paging import Page, Paging
from reidloop_services.core.settings import Settings

WRONG_KEY = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
BY_DIGEST = select(
    ApiKey.id, ApiKey.name, ApiKey.role, ApiKey.galleries, ApiKey.expires_at, ApiKey.revoked_at
).where(ApiKey.digest == bindparam("digest"))


def new_secret() -> str:
    return f"rl_{secrets.token_urlsafe(32)}"


def authenticate(context: Context, secret: bytes) -> Caller:
    """Nothing is cached, so a revocation holds in every process at once."""
    if not (found := context.db.ask(BY_DIGEST, digest=_digest(secret))):
        raise UnauthorizedError("unauthorized", WRONG_KEY)
    return caller_of(found[0])


def caller_of(key: ApiKey | Row[Any]) -> Caller:
    if (state := _state(key)) != "active":
        raise UnauthorizedError("unauthorized", f"The API key is {state}. Ask an admin for a new one.")
    return Caller(key.id, key.name, key.role, None if key.galleries is None else tuple(key.galleries))


def create_key(context: Context, options: KeyOptions) -> NewKey:
    for name in (options.name, *(options.galleries or ())):
        require_name(name)
    if options.role == "device" and options.galleries:
        raise InvalidError("invalid_request", "A device's key reaches no gallery. Leave the galleries out.")
    secret, days = new_secret(), options.expires_in_days
    key = ApiKey(
        name=options.name,
        role=options.role,
        galleries=options.galleries and sorted(set(options.galleries)),
        digest=_digest(secret.encode()),
        expires_at=None if days is None else now() + timedelta(days=days),
    )
    with context.db.write() as session:
        session.add(key)
    return NewKey(**_view(key).model_dump(), key=secret)


def list_keys(context: Context, paging: Paging) -> Page[KeyView]:
    with context.db.read() as session:
        keys, cursors = paging.fetch(session, select(ApiKey), ApiKey.id)
    return Page(items=[_view(key) for key in keys], **cursors)


def revoke_key(context: Context, key_id: int) -> KeyView:
    with context.db.write() as session:
        key = session.get(ApiKey, key_id)
        if key is None:
            raise NotFoundError(
                "key_not_found", f"There is no key {key_id}. Check its number against the list of keys."
            )
        key.revoked_at = key.revoked_at or now()
    return _view(key)


def _digest(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


def _state(key: ApiKey | Row[Any]) -> Literal["active", "expired", "revoked"]:
    expired = key.expires_at is not None and key.expires_at <= now()
    return "revoked" if key.revoked_at else "expired" if expired else "active"


def _view(key: ApiKey) -> KeyView:
    return KeyView(
        id=key.id,
        name=key.name,
        role=key.role,
        galleries=key.galleries,
        state=_state(key),
        created_at=key.created_at,
        expires_at=key.expires_at,
        revoked_at=key.revoked_at,
    )


def admin_key(settings: Settings) -> str:
    """The key from the settings, or the one in the home folder, made on first use."""
    if settings.admin_key:
        return settings.admin_key.get_secret_value()
    path = settings.make_home() / "admin.key"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=settings.home) as draft:  # its mode is 0600
            draft.write(f"{new_secret()}\n")
            draft.flush()
            with suppress(FileExistsError):  # two servers may start at once
                path.hardlink_to(draft.name)
    if key := path.read_text().strip():
        return key
    raise InvalidError("invalid_setting", f"{path} is empty. Delete it, and a new key will be made.")


# Revocations as they travel to a restored installation.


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
