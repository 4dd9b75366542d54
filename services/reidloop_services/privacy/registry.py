"""What every feature has declared of its personal data."""

from sqlalchemy.orm import Session

from reidloop_services.access.audit_log import Access
from reidloop_services.core.objects import Objects
from reidloop_services.core.personal_data import PersonalData, Place, PlaceKind
from reidloop_services.erased.personal_data import Records
from reidloop_services.galleries.personal_data import Galleries
from reidloop_services.galleries.service import find_gallery
from reidloop_services.imports.personal_data import Imports
from reidloop_services.jobs.idempotency import KeyedRequests
from reidloop_services.jobs.tables import Jobs
from reidloop_services.models.personal_data import Models
from reidloop_services.people.personal_data import People
from reidloop_services.sites.personal_data import Sites, TrackLinks
from reidloop_services.sites.service import find_domain
from reidloop_services.updates.model_import import BroughtModels
from reidloop_services.updates.personal_data import LearnedItems, Updates
from reidloop_services.uploads.archives import Videos
from reidloop_services.uploads.transfers import Transfers
from reidloop_services.webhooks.service import Webhooks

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
    LearnedItems(),
    Galleries(),
    Imports(),
    Sites(),
    Videos(),
    TrackLinks(),
    Updates(),
)
# Galleries may have millions of rows, and none of those is a site's.
BEYOND_GALLERIES = tuple(one for one in FEATURES if not isinstance(one, Galleries | People))


def features_of(kind: PlaceKind) -> list[PersonalData]:
    return [feature for feature in FEATURES if kind in feature.erased_from]


def find_place(session: Session, domain: str | None = None, gallery: str | None = None) -> Place:
    if gallery is not None:
        return Place("gallery", find_gallery(session, gallery).id, gallery)
    return Place("domain", find_domain(session, domain or "").id, domain or "")


def places_by_id(session: Session) -> dict[str, Place]:
    return {place.id: place for feature in FEATURES for place in feature.places(session)}
