"""Beginning a transfer, and taking its parts in any order, through any API process."""

import hashlib
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from sqlalchemy import insert, select
from sqlalchemy.orm import Session, selectinload

from reidloop_services.context import Context
from reidloop_services.db.base import new_id, next_number, now
from reidloop_services.errors import InvalidError, NotFoundError
from reidloop_services.galleries.service import find_gallery
from reidloop_services.names import require_name
from reidloop_services.objects.recording import stored
from reidloop_services.objects.trash import discard, empty_trash
from reidloop_services.paging import Page, Paging
from reidloop_services.storage import keys
from reidloop_services.storage.streams import open_chunks, upload_too_large
from reidloop_services.transfers.removal import remove_transfers
from reidloop_services.transfers.schemas import NewTransfer, TransferView
from reidloop_services.transfers.tables import Transfer, TransferPart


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
