from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.db.base import Base, BigInt, now


class KeyedRequest(Base):
    """A request that came with an idempotency key.

    A site's lasts as long as the site. A gallery's lasts a day, and outlives its items and its gallery.
    """

    __tablename__ = "keyed_requests"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[BigInt] = mapped_column(primary_key=True)
    key_digest: Mapped[str] = mapped_column(unique=True)
    domain_id: Mapped[str | None] = mapped_column(ForeignKey("domains.id", ondelete="CASCADE"), index=True)
    gallery_id: Mapped[str | None]
    options_digest: Mapped[str | None]
    body_digest: Mapped[str | None]  # None once anything that it brought is removed
    version: Mapped[int | None]
    item_ids: Mapped[list[int] | None]
    job_id: Mapped[str | None] = mapped_column(index=True)
    created_at: Mapped[datetime] = mapped_column(default=now, index=True)
