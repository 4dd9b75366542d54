"""The list of erasures, and what jobs' results and messages say of people."""

from collections.abc import Iterator

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_services.declaration import Erasing, Held, Kind, PersonalData, Place
from reidloop_services.erased.mentions import Mentions, ids_in_report
from reidloop_services.erased.tables import Erasure
from reidloop_services.jobs.tables import Job
from reidloop_services.settings import Settings

RECORDS = Kind(
    "erasure_records", "Digests of erased ids, to repeat a receipt and keep the person out", "Never deleted"
)


class Records(PersonalData):
    backed_up = (Erasure,)
    kinds = (RECORDS,)
    erased_from = ("domain", "gallery")

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        records = select(Erasure.owner_id, func.count(Erasure.person_digest)).group_by(Erasure.owner_id)
        return (Held(RECORDS, owner_id, amount=count) for owner_id, count in session.execute(records))

    def known_ids(self, session: Session, place: Place) -> Iterator[str]:
        return (one for job in _jobs_of(session, place) for one in ids_in_report(job.result))

    def erase(self, session: Session, erasing: Erasing) -> None:
        if erasing.people:
            mentions = Mentions(erasing.people)
            erasing.removed["id_records"] += mentions.remove_from(_jobs_of(session, erasing.place))
            erasing.found |= mentions.found


def _jobs_of(session: Session, place: Place) -> Iterator[Job]:
    return session.scalars(select(Job).where((Job.domain_id == place.id) | (Job.gallery_id == place.id)))
