"""Browsers' sessions, and the links that start them. Both are rows, so every API process knows them."""

import hmac
import secrets
from datetime import datetime, timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from reidloop_services.access.audit_log import Event
from reidloop_services.access.keys import caller_of
from reidloop_services.access.roles import SETTINGS_ADMIN, SIGN_IN, Caller
from reidloop_services.access.tables import ApiKey, Ticket
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import UnauthorizedError

SESSION_LENGTH = timedelta(hours=12)
NO_SESSION = "The session has ended. Sign in again."
NO_LINK = "This link has been used, or has expired. Run `reidloop dashboard` for another, or enter a key."


class Sessions:
    def __init__(self, context: Context, admin_key: str) -> None:
        self.context, self._admin_key = context, admin_key.encode()

    def create_link(self, caller: Caller, minutes: int) -> tuple[str, datetime]:
        """The link's secret, and when it expires."""
        expires_at = now() + timedelta(minutes=minutes)
        with self.context.db.write() as session:
            session.execute(delete(Ticket).where(Ticket.expires_at <= now()))
            return self._issue(session, caller, expires_at, is_link=True), expires_at

    def sign_in(self, link: str) -> str:
        """Spend a link, and give the secret of a new session."""
        with self.context.db.read() as session:  # a stranger's guess must not make the writers wait
            self._find(session, link, is_link=True)
        with self.context.db.write() as session:
            ticket, caller = self._find(session, link, is_link=True)
            session.delete(ticket)
            secret = self._issue(session, caller, now() + SESSION_LENGTH, is_link=False)
        Event(self.context, caller, SIGN_IN).end("ok")
        return secret

    def caller(self, secret: str) -> Caller:
        """Nothing is cached, so a key's revocation or expiry ends its sessions at once."""
        with self.context.db.read() as session:
            return self._find(session, secret, is_link=False)[1]

    def sign_out(self, secret: str) -> None:
        with self.context.db.write() as session:
            session.delete(self._find(session, secret, is_link=False)[0])

    def _issue(self, session: Session, caller: Caller, expires_at: datetime, *, is_link: bool) -> str:
        secret = secrets.token_urlsafe(32)
        digest = self._digest(secret, of_admin=caller.key_id is None)
        session.add(Ticket(digest=digest, is_link=is_link, key_id=caller.key_id, expires_at=expires_at))
        return secret

    def _find(self, session: Session, secret: str, *, is_link: bool) -> tuple[Ticket, Caller]:
        digests = [self._digest(secret, of_admin=of_admin) for of_admin in (False, True)]
        valid = Ticket.digest.in_(digests) & (Ticket.is_link == is_link) & (Ticket.expires_at > now())
        found = session.execute(select(Ticket, ApiKey).outerjoin(ApiKey).where(valid)).first()
        if found is None:
            raise UnauthorizedError("unauthorized", NO_LINK if is_link else NO_SESSION)
        ticket, key = found
        return ticket, SETTINGS_ADMIN if ticket.key_id is None else caller_of(key)

    def _digest(self, secret: str, *, of_admin: bool) -> str:
        """The admin key of the settings has no row. Its tickets are lost when it is replaced."""
        return hmac.digest(secret.encode(), self._admin_key if of_admin else b"", "sha256").hex()
