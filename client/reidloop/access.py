"""The client's methods for keys, signing in and the audit log."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TypedDict, Unpack, cast

from reidloop.connection import Connection, given, route
from reidloop.fields import Location, as_text
from reidloop.types import (
    AuditEntry,
    Key,
    NewKey,
    Role,
)


class AuditFilters(TypedDict, total=False):
    domain: str | None
    gallery: str | None
    outcome: str | None  # as in an entry, or "not_ok" for all but "ok"
    since: datetime | None
    before: datetime | None
    saw_images: bool | None


class AccessMethods:
    _api: Connection

    def create_key(
        self,
        name: str,
        role: Role,
        *,
        galleries: Sequence[str] | None = None,
        expires_in_days: float | None = None,
    ) -> NewKey:
        """The reply's `key` is never shown again."""
        fields = given(name=name, role=role, galleries=galleries, expires_in_days=expires_in_days)
        return cast(NewKey, self._api.call("POST", route("keys"), json=fields))

    def keys(self) -> Iterator[Key]:
        return self._api.pages(route("keys"))

    def revoke_key(self, key_id: int) -> Key:
        return cast(Key, self._api.call("DELETE", route("keys", key_id)))

    def sign_in_link(self, *, minutes: int | None = None) -> str:
        """An address that signs one browser in to the dashboard, with this key's rights."""
        link = self._api.call("POST", route("sign-in-links"), params=given(minutes=minutes))
        return f"{self._api.url.rstrip('/')}{link['path']}"

    def audit(
        self, *, action: str | None = None, key_id: int | None = None, **filters: Unpack[AuditFilters]
    ) -> Iterator[AuditEntry]:
        """Newest first."""
        return self._api.pages(route("audit"), action=action, key_id=key_id, **as_text(filters))

    def export_audit(
        self,
        path: Location,
        *,
        action: str | None = None,
        key_id: int | None = None,
        **filters: Unpack[AuditFilters],
    ) -> Path:
        """Save the audit log as CSV."""
        return self._api.download(
            route("audit", "export"), Path(path), action=action, key_id=key_id, **as_text(filters)
        )
