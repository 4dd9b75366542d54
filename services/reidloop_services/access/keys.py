"""API keys. Each has 256 random bits, so a fast hash is as safe as a slow one."""

import hashlib
import secrets
from datetime import timedelta

from sqlalchemy import select

from reidloop_services.access.callers import Caller
from reidloop_services.access.schemas import KeyOptions, KeyView, NewKey
from reidloop_services.access.tables import ApiKey
from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.errors import InvalidError, NotFoundError, UnauthorizedError
from reidloop_services.names import require_name
from reidloop_services.paging import Page, Paging

WRONG_KEY = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."


def new_secret() -> str:
    return f"rl_{secrets.token_urlsafe(32)}"


def authenticate(context: Context, secret: bytes) -> Caller:
    """Nothing is cached, so a revocation holds in every process at once."""
    with context.db.read() as session:
        key = session.scalar(select(ApiKey).where(ApiKey.digest == _digest(secret)))
    if key is None:
        raise UnauthorizedError("unauthorized", WRONG_KEY)
    return caller_of(key)


def caller_of(key: ApiKey) -> Caller:
    if (state := _view(key).state) != "active":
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


def _view(key: ApiKey) -> KeyView:
    expired = key.expires_at is not None and key.expires_at <= now()
    return KeyView(
        id=key.id,
        name=key.name,
        role=key.role,
        galleries=key.galleries,
        state="revoked" if key.revoked_at else "expired" if expired else "active",
        created_at=key.created_at,
        expires_at=key.expires_at,
        revoked_at=key.revoked_at,
    )
