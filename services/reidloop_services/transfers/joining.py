"""A whole transfer, in place of a request's body."""

from collections.abc import Iterator
from typing import IO

from sqlalchemy import update
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.errors import ConflictError, InvalidError
from reidloop_services.storage import keys
from reidloop_services.storage.store import MissingObjectError
from reidloop_services.storage.streams import open_chunks
from reidloop_services.transfers.removal import remove_transfers
from reidloop_services.transfers.service import find_transfer, new_deadline
from reidloop_services.transfers.tables import Transfer, TransferPart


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
