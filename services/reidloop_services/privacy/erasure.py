"""Accepting the erasure of a person. The rows go at once; a job rewrites what is packed."""

from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.declaration import Erasing
from reidloop_services.erased.people import person_digest
from reidloop_services.errors import NotFoundError
from reidloop_services.jobs.scheduling import dispatch
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Job
from reidloop_services.jobs.transitions import restart
from reidloop_services.names import as_stored, require_ids
from reidloop_services.privacy.features import features_of, find_place
from reidloop_services.privacy.ledger import last_erasure, last_erasure_of_items, record_erasure
from reidloop_services.privacy.receipts import nothing_stored
from reidloop_services.privacy.schemas import ErasureRequest


def erase(context: Context, request: ErasureRequest) -> JobView:
    """A repeat that finds nothing new gives the earlier job, and retries it if it had failed."""
    require_ids(request.person_id)
    with context.db.write() as session:
        job = _accept(session, request)
        if job.state == "failed":
            restart(session, job)
        view = JobView.of(job)
    dispatch(context)
    return view


def _accept(session: Session, request: ErasureRequest) -> Job:
    """Items that are gone already are passed over: one may expire while the caller decides."""
    place = find_place(session, request.domain, request.gallery)
    erasing, features, digest = (
        Erasing(place, item_ids={*(request.item_ids or ())}),
        features_of(place.kind),
        None,
    )
    if request.person_id is None:
        earlier = last_erasure_of_items(session, place.id, erasing.item_ids)
    else:
        erasing.people, digest = {as_stored(request.person_id)}, person_digest(place.id, request.person_id)
        earlier = last_erasure(session, digest)
        erasing.unread = any(
            one.may_hold(session, place, earlier.number if earlier else 0) for one in features
        )
    for feature in features:
        feature.erase(session, erasing)
    if erasing.unread or erasing.removed.total():
        return record_erasure(session, erasing, digest)
    if earlier:
        return earlier
    if digest:
        raise nothing_stored(place.name)
    raise NotFoundError(
        "item_not_found", f"The gallery {place.name!r} holds none of these items. Search for them again."
    )
