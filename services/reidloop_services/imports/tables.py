from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.db.base import Base, BigInt


class ImportedItem(Base):
    """What an item was imported from, so that a later import knows it. The row goes with the item."""

    __tablename__ = "imported_items"

    item_id: Mapped[BigInt] = mapped_column(
        ForeignKey("gallery_items.id", ondelete="CASCADE"), primary_key=True, autoincrement=False
    )
    job_number: Mapped[BigInt]
    image_digest: Mapped[bytes] = mapped_column(index=True)  # of its gallery's id and its first image
    item_digest: Mapped[bytes]  # of all its images, and the labels that they came with
