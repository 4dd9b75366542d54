from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.db.base import Base, BigInt


class Trash(Base):
    """An object, or a prefix of objects, whose rows are gone and which the store must still delete."""

    __tablename__ = "trash"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[BigInt] = mapped_column(primary_key=True)
    key: Mapped[str]
    refusal: Mapped[str | None]  # the store's reason, when it last refused to
    refused_at: Mapped[datetime | None]


class Installation(Base):
    """One row, whose id is also written to the store to show that the two belong together."""

    __tablename__ = "installation"

    id: Mapped[str] = mapped_column(primary_key=True)
    starter_note: Mapped[str | None]  # why version 0 is not there yet
