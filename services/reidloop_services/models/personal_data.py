from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.core.personal_data import Held, PersonalData
from reidloop_services.core.settings import Settings
from reidloop_services.models.tables import Graph, HandedOut, Score, Version, VersionDomain
from reidloop_services.sites.personal_data import WEIGHTS


class Models(PersonalData):
    backed_up = (Version, VersionDomain, Score, Graph, HandedOut)
    objects = (Version.weights_key, Version.maps_key)
    kinds = (WEIGHTS,)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        return (
            Held(WEIGHTS, key=key) for row in session.execute(select(*self.objects)) for key in row if key
        )
