from sqlalchemy import ForeignKey, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from reidloop_services.core.db.base import Base, BigInt, Json
from reidloop_services.jobs.tables import Job


class Erasure(Base):
    """Of a person or a track, of some items, or with neither of a whole place. One job may have many."""

    __tablename__ = "erasures"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[BigInt] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), index=True)
    owner_id: Mapped[str] = mapped_column(index=True)  # a domain's or a gallery's; the row outlives it
    person_digest: Mapped[str | None] = mapped_column(index=True)
    item_ids: Mapped[list[int] | None]
    removed: Mapped[Json]  # the tally so far, by kind
    is_found: Mapped[bool] = mapped_column(
        default=False, server_default=false()
    )  # in a row, when it was accepted

    job: Mapped[Job] = relationship(viewonly=True)
