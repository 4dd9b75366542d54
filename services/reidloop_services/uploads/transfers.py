"""Archives that arrive in parts, in any order and through any API process, for a site or a gallery."""

import hashlib
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from typing import IO, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import ColumnElement, ForeignKey, delete, insert, select, update
from sqlalchemy.orm import Mapped, Session, mapped_column, relationship, selectinload

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Base, BigInt, new_id, next_number, now
from reidloop_services.core.errors import ConflictError, InvalidError, NotFoundError
from reidloop_services.core.names import require_name
from reidloop_services.core.objects import discard, empty_trash, stored
from reidloop_services.core.paging import Page, Paging
from reidloop_services.core.personal_data import Erasing, Held, Kind, PersonalData
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import MissingObjectError, open_chunks, upload_too_large
from reidloop_services.galleries.service import find_gallery

MAX_PARTS = 10_000
MAX_PART_BYTES = 64 * 2**20

PARTS = Kind(
    "transfer_parts",
    "Pieces of archives that are still being sent",
    "The transfer ends or expires, or anyone is erased from its site or gallery",
)


class Transfer(Base):
    """It names its domain or gallery, since a new site has no row until its archive is whole."""

    __tablename__ = "transfers"

    id: Mapped[str] = mapped_column(primary_key=True)  # a digest of its destination and its parts
    number: Mapped[BigInt] = mapped_column(unique=True)
    domain: Mapped[str | None]
    gallery: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime]

    parts: Mapped[list["TransferPart"]] = relationship(order_by="TransferPart.number", viewonly=True)


class TransferPart(Base):
    __tablename__ = "transfer_parts"

    transfer_id: Mapped[str] = mapped_column(ForeignKey("transfers.id", ondelete="CASCADE"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    size: Mapped[int]
    sha256: Mapped[str]
    key: Mapped[str | None]  # None until it has arrived


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid")

    size: int = Field(ge=1, le=MAX_PART_BYTES)
    sha256: str = Field(pattern="^[0-9a-f]{64}$")


class NewTransfer(BaseModel):
    """The `domain`, new or known, or the `gallery` that the archive is for."""

    model_config = ConfigDict(extra="forbid")

    domain: str | None = None
    gallery: str | None = None
    parts: list[Part] = Field(min_length=1, max_length=MAX_PARTS, description="In order, numbered from 0")

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        if (self.domain is None) == (self.gallery is None):
            raise ValueError("name either a domain or a gallery")
        return self


class TransferView(BaseModel):
    id: str
    domain: str | None
    gallery: str | None
    bytes: int
    received_bytes: int
    missing: list[int] = Field(description="The numbers of the parts that have yet to be sent")
    created_at: datetime
    expires_at: datetime = Field(description="Each part that arrives puts it off")

    @classmethod
    def of(cls, transfer: Transfer) -> "TransferView":
        return cls(
            id=transfer.id,
            domain=transfer.domain,
            gallery=transfer.gallery,
            bytes=sum(part.size for part in transfer.parts),
            received_bytes=sum(part.size for part in transfer.parts if part.key),
            missing=[part.number for part in transfer.parts if not part.key],
            created_at=transfer.created_at,
            expires_at=transfer.expires_at,
        )


def remove_transfers(session: Session, condition: ColumnElement[bool]) -> int:
    """Gives how many of them held a part. A part that is on its way deletes itself when it finds no row."""
    stored = select(TransferPart.transfer_id, TransferPart.key).join(Transfer)
    parts = session.execute(stored.where(condition, TransferPart.key.is_not(None))).all()
    discard(session, *(part.key for part in parts))
    session.execute(delete(Transfer).where(condition))
    return len({part.transfer_id for part in parts})


def expire_transfers(context: Context) -> None:
    with context.db.write() as session:
        remove_transfers(session, Transfer.expires_at < now())


def find_transfer(session: Session, transfer_id: str) -> Transfer:
    if transfer_id.isalnum() and (transfer := session.get(Transfer, transfer_id)):
        return transfer
    raise NotFoundError(
        "transfer_not_found",
        f"There is no transfer {transfer_id[:100]!r}. It may be finished, have expired, or have been deleted "
        "by an erasure from its site or gallery. Begin it again.",
    )


def new_deadline(context: Context) -> datetime:
    return now() + timedelta(hours=context.settings.transfer_retention_hours)


def begin_transfer(context: Context, request: NewTransfer) -> tuple[TransferView, bool]:
    """The transfer, and whether it is new. The same request finds it again, so a client need keep nothing."""
    require_name(request.domain or request.gallery or "")
    if sum(part.size for part in request.parts) > context.settings.max_upload_bytes:
        raise upload_too_large(context.settings.max_upload_bytes)
    transfer_id = hashlib.sha256(request.model_dump_json().encode()).hexdigest()
    with context.db.write() as session:
        if request.gallery:
            find_gallery(session, request.gallery)
        earlier = session.get(Transfer, transfer_id)
        transfer = earlier or Transfer(
            id=transfer_id,
            number=next_number(session, Transfer.number),
            domain=request.domain,
            gallery=request.gallery,
        )
        transfer.expires_at = new_deadline(context)
        if not earlier:
            session.add(transfer)
            session.flush()
            rows = [
                {"transfer_id": transfer_id, "number": number, **part.model_dump()}
                for number, part in enumerate(request.parts)
            ]
            session.execute(insert(TransferPart), rows)
        return TransferView.of(transfer), earlier is None


def destination_of(context: Context, transfer_id: str) -> tuple[str | None, str | None]:
    """Its domain and its gallery."""
    with context.db.read() as session:
        transfer = find_transfer(session, transfer_id)
        return transfer.domain, transfer.gallery


def get_transfer(context: Context, transfer_id: str) -> TransferView:
    with context.db.read() as session:
        return TransferView.of(find_transfer(session, transfer_id))


def list_transfers(context: Context, paging: Paging, galleries: Collection[str] | None) -> Page[TransferView]:
    query = select(Transfer).options(selectinload(Transfer.parts))
    if galleries is not None:
        query = query.where(Transfer.gallery.in_(galleries))
    with context.db.read() as session:
        transfers, cursors = paging.fetch(session, query, Transfer.number)
        return Page(items=[TransferView.of(transfer) for transfer in transfers], **cursors)


def abandon_transfer(context: Context, transfer_id: str) -> TransferView:
    with context.db.write() as session:
        view = TransferView.of(find_transfer(session, transfer_id))
        remove_transfers(session, Transfer.id == transfer_id)
    empty_trash(context)
    return view


def receive_part(context: Context, transfer_id: str, number: int, body: Iterator[bytes]) -> None:
    with context.db.read() as session:
        declared = _find_part(session, transfer_id, number)
    content = open_chunks(_verified(body, declared), declared.size)
    assert content, "a part has at least one byte"
    key = f"{keys.transfer(transfer_id)}{number}-{new_id()}"  # two senders never share one
    with stored(context, key, content) as session:
        part = _find_part(session, transfer_id, number)
        if part.key:  # someone may be reading the first copy
            discard(session, key)
        else:
            part.key = key
        find_transfer(session, transfer_id).expires_at = new_deadline(context)


def _find_part(session: Session, transfer_id: str, number: int) -> TransferPart:
    if part := session.get(TransferPart, (find_transfer(session, transfer_id).id, number)):
        return part
    raise NotFoundError("part_not_found", f"The transfer has no part {number}. They are numbered from 0.")


def _verified(body: Iterator[bytes], part: TransferPart) -> Iterator[bytes]:
    """It fails before its end, so the store keeps nothing of a wrong part."""
    digest, size = hashlib.sha256(), 0
    for chunk in body:
        digest.update(chunk)
        size += len(chunk)
        if size > part.size:
            break
        yield chunk
    if (size, digest.hexdigest()) != (part.size, part.sha256):
        raise InvalidError(
            "checksum_mismatch",
            f"Part {part.number} is not the {part.size:,} bytes with the SHA-256 that were declared. "
            "Send it again or, if the files have changed, begin anew.",
        )


# A whole transfer, in place of a request's body.


def body_or_transfer(
    context: Context,
    body: Iterator[bytes],
    transfer_id: str | None,
    *,
    domain: str | None = None,
    gallery: str | None = None,
) -> Iterator[bytes]:
    """Nothing is checked until it is read, so a request's other faults show before any part is sent."""
    if transfer_id is None:
        yield from body
        return
    if any(body):
        raise InvalidError("invalid_request", "The request names a transfer and has a body. Send only one.")
    with context.db.write() as session:
        transfer = find_transfer(session, transfer_id)
        if (transfer.domain, transfer.gallery) != (domain, gallery):
            raise InvalidError(
                "wrong_transfer", "The transfer is for another site or gallery. Begin one here."
            )
        transfer.expires_at = new_deadline(context)
        wanted = [part.key for part in transfer.parts]
    for key in _require_whole(context, transfer_id, wanted):
        try:
            yield context.store.get(key)
        except MissingObjectError:
            with context.db.read() as session:
                find_transfer(session, transfer_id)  # says why, if it has ended meanwhile
            raise


def finish_transfer(session: Session, transfer_id: str | None) -> None:
    """In the transaction that makes the job, which thereby fails if an erasure or a rival came first."""
    if transfer_id is not None:
        remove_transfers(session, Transfer.id == find_transfer(session, transfer_id).id)


def _require_whole(context: Context, transfer_id: str, wanted: list[str | None]) -> list[str]:
    """A part that the store has lost, as after a restore, counts as missing again."""
    present = {found.key for found in context.store.list(keys.transfer(transfer_id))}
    if lost := [key for key in wanted if key and key not in present]:
        with context.db.write() as session:
            session.execute(update(TransferPart).where(TransferPart.key.in_(lost)).values(key=None))
    whole = [key for key in wanted if key and key in present]
    if len(whole) < len(wanted):
        raise ConflictError(
            "parts_missing",
            f"{len(wanted) - len(whole)} of the {len(wanted)} parts have not arrived. "
            f"GET /v1/transfers/{transfer_id} lists them.",
        )
    return whole


def require_archive(context: Context, body: Iterator[bytes]) -> IO[bytes]:
    if archive := open_chunks(body, context.settings.max_upload_bytes):
        return archive
    raise InvalidError(
        "archive_missing", "Send a zip or a tar as the body, or as the multipart field `file`."
    )


class Transfers(PersonalData):
    left_out = (Transfer, TransferPart)  # raw footage
    objects = (TransferPart.key,)
    kinds = (PARTS,)
    expiries = (expire_transfers,)
    erased_from = ("domain", "gallery")

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        parts = session.execute(select(TransferPart.key, Transfer.expires_at).join(Transfer))
        return (Held(PARTS, None, key, deadline) for key, deadline in parts if key)

    def erase(self, session: Session, erasing: Erasing) -> None:
        if erasing.people or erasing.tracks or erasing.videos:  # nobody can tell whom half an archive shows
            self.delete(session, erasing)

    def delete(self, session: Session, erasing: Erasing) -> None:
        if count := remove_transfers(session, getattr(Transfer, erasing.place.kind) == erasing.place.name):
            erasing.removed["unfinished_transfers"] = count
