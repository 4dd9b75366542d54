"""What every feature has declared of its personal data."""

from sqlalchemy.orm import Session

from reidloop_services.access.personal_data import Access
from reidloop_services.bringing.personal_data import BroughtModels
from reidloop_services.declaration import PersonalData, Place, PlaceKind
from reidloop_services.domains.personal_data import Sites
from reidloop_services.domains.service import find_domain
from reidloop_services.erased.personal_data import Records
from reidloop_services.footage.personal_data import Videos
from reidloop_services.galleries.personal_data import Galleries
from reidloop_services.galleries.service import find_gallery
from reidloop_services.idempotency.personal_data import KeyedRequests
from reidloop_services.imports.personal_data import Imports
from reidloop_services.jobs.personal_data import Jobs
from reidloop_services.links.personal_data import TrackLinks
from reidloop_services.models.personal_data import Models
from reidloop_services.objects.personal_data import Objects
from reidloop_services.people.personal_data import People
from reidloop_services.transfers.personal_data import Transfers
from reidloop_services.updates.personal_data import Updates
from reidloop_services.webhooks.personal_data import Webhooks

# An erasure passes them in this order. Updates comes late, to undo what was learned from whatever went.
FEATURES = (
    Objects(),
    Jobs(),
    Access(),
    Webhooks(),
    Records(),
    KeyedRequests(),
    Transfers(),
    Models(),
    BroughtModels(),
    People(),
    Galleries(),
    Imports(),
    Sites(),
    Videos(),
    TrackLinks(),
    Updates(),
)


def features_of(kind: PlaceKind) -> list[PersonalData]:
    return [feature for feature in FEATURES if kind in feature.erased_from]


def find_place(session: Session, domain: str | None = None, gallery: str | None = None) -> Place:
    if gallery is not None:
        return Place("gallery", find_gallery(session, gallery).id, gallery)
    return Place("domain", find_domain(session, domain or "").id, domain or "")


def places_by_id(session: Session) -> dict[str, Place]:
    return {place.id: place for feature in FEATURES for place in feature.places(session)}
