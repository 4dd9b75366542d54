"""What an erasure would take, for whoever must confirm it."""

from reidloop_services.context import Context
from reidloop_services.declaration import Erasing
from reidloop_services.names import as_stored, require_ids
from reidloop_services.privacy.features import features_of, find_place
from reidloop_services.privacy.schemas import ErasureRequest


def count_erased(context: Context, request: ErasureRequest) -> int:
    """A domain's memory images, or a gallery's items. It erases them, and takes that back."""
    require_ids(request.person_id)
    people = {as_stored(request.person_id)} if request.person_id else set()
    with context.db.write() as session:
        erasing = Erasing(
            find_place(session, request.domain, request.gallery), people, {*(request.item_ids or ())}
        )
        for feature in features_of(erasing.place.kind):
            feature.erase(session, erasing)
        session.rollback()
    return erasing.removed["memory_images"] + erasing.removed["items"]
