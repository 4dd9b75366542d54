"""What an erasure would take, for whoever must confirm it."""

from reidloop_services.context import Context
from reidloop_services.privacy.erasure import erase_rows
from reidloop_services.privacy.receipts import notes_on
from reidloop_services.privacy.schemas import ErasurePreview, ErasureRequest


def preview_erasure(context: Context, request: ErasureRequest) -> ErasurePreview:
    """It erases the rows and takes that back, so it cannot differ from what the erasure would do."""
    with context.db.write() as session:
        outcome = erase_rows(session, request)
        erasing = outcome.erasing
        preview = ErasurePreview(
            removed=erasing.removed,
            not_removed=notes_on(erasing),
            restarted_jobs=sorted(erasing.restarted),
            linked_tracks=sorted(erasing.tracks.difference(request.tracks or ())),
            linked_item_ids=sorted(erasing.linked_items),
            left_item_ids=sorted(erasing.left_items),
            unknown_person_ids=outcome.unknown_people,
            unknown_item_ids=outcome.unknown_items,
            unknown_grouped_people=sorted(erasing.unknown_grouped),
            unknown_tracks=outcome.unknown_tracks,
            unread=erasing.unread,
            repeats=outcome.repeats.id if outcome.repeats else None,
        )
        session.rollback()
    return preview
