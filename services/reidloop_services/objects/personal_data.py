from collections.abc import Iterator

from sqlalchemy.orm import Session

from reidloop_services.declaration import Held, Kind, PersonalData
from reidloop_services.objects.tables import Installation, Trash
from reidloop_services.objects.trash import undeleted
from reidloop_services.settings import Settings
from reidloop_services.storage import keys

UNDELETED = Kind(
    "undeleted_objects",
    "They should be gone, but the store refuses, as for a legal hold. `reidloop doctor` gives its reason",
    "The store allows it; the sweeper keeps trying",
)


class Objects(PersonalData):
    left_out = (Trash, Installation)  # a restore has another store, and must never take the old for its own
    kinds = (UNDELETED,)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        return (Held(UNDELETED, keys.owner_of(key), key) for key in undeleted(session))
