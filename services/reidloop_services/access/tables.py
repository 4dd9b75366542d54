"""The rows of API keys, browsers' sessions and the audit log."""

from datetime import datetime

from sqlalchemy import ForeignKey, Index, String, false, literal_column
from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.access.roles import Role
from reidloop_services.core.db.base import Base, BigInt, now

NO_SEARCH = literal_column("action") != literal_column("'search'")


class ApiKey(Base):
    """A revoked key keeps its row, since the audit log names it."""

    __tablename__ = "api_keys"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    role: Mapped[Role] = mapped_column(String)
    galleries: Mapped[list[str] | None]  # None for no limit
    digest: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime | None]
    revoked_at: Mapped[datetime | None]


class Ticket(Base):
    """A browser's session, or a link that starts one. It has the rights of its key, while that is active."""

    __tablename__ = "tickets"

    digest: Mapped[str] = mapped_column(primary_key=True)
    is_link: Mapped[bool]
    # None for the admin key of the settings.
    key_id: Mapped[int | None] = mapped_column(ForeignKey("api_keys.id", ondelete="CASCADE"))
    expires_at: Mapped[datetime] = mapped_column(index=True)


class AuditEntry(Base):
    """It holds no image, vector or person id, so no erasure has to change it."""

    __tablename__ = "audit_entries"
    __table_args__ = (
        # Most entries are searches, which pay nothing for this index.
        Index("rare_actions", "action", "id", sqlite_where=NO_SEARCH, postgresql_where=NO_SEARCH),
        {"sqlite_autoincrement": True},
    )

    # Every search adds one, which can outgrow 32 bits. SQLite numbers rows only for the type INTEGER.
    id: Mapped[BigInt] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=now, index=True)
    key_id: Mapped[int | None]  # None for the admin key of the settings
    key_name: Mapped[str]
    role: Mapped[str]
    action: Mapped[str]
    outcome: Mapped[str]
    domain: Mapped[str | None]
    gallery: Mapped[str | None]
    target: Mapped[str | None]
    job_id: Mapped[str | None]
    saw_images: Mapped[bool] = mapped_column(default=False, server_default=false())
    seconds: Mapped[float | None]  # how long the call took
