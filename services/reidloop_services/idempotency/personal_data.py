from collections.abc import Iterator

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_services.declaration import Erasing, Held, Kind, PersonalData
from reidloop_services.idempotency.forgetting import LIFETIME, expire_keyed_requests, forget_bodies
from reidloop_services.idempotency.tables import KeyedRequest
from reidloop_services.settings import Settings

DIGESTS = Kind(
    "request_digests",
    "Digests of enrolments and imports that had an idempotency key, to recognise a repeat",
    "A day has passed, or one of the request's items is removed",
)


class KeyedRequests(PersonalData):
    backed_up = (KeyedRequest,)
    kinds = (DIGESTS,)
    expiries = (expire_keyed_requests,)
    erased_from = ("gallery",)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        owner = KeyedRequest.gallery_id
        requests = select(owner, func.max(KeyedRequest.created_at), func.count()).group_by(owner)
        for gallery_id, newest, count in session.execute(
            requests.where(KeyedRequest.body_digest.is_not(None), owner.is_not(None))
        ):
            yield Held(DIGESTS, gallery_id, None, newest + LIFETIME, count)

    def delete(self, session: Session, erasing: Erasing) -> None:
        forget_bodies(session, KeyedRequest.gallery_id == erasing.place.id)
