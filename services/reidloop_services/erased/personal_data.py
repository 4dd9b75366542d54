"""The list of erasures, and what jobs' results and messages say of people."""

from collections.abc import Iterator

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_services.declaration import Erasing, Held, Kind, PersonalData, Place
from reidloop_services.erased.mentions import Mentions, examples_in, ids_in_report
from reidloop_services.erased.tables import Erasure
from reidloop_services.jobs.tables import Job
from reidloop_services.settings import Settings

RECORDS = Kind(
    "erasure_records", "Digests of erased ids, to repeat a receipt and keep the person out", "Never deleted"
)
EXAMPLES = Kind(
    "report_examples",
    "A few paths and ids of each upload and import, to show how it was read",
    "The person is erased. An import's and a failed upload's also go at the upload's deadline",
)
HAS_EXAMPLES = Job.result["examples", 0, "path"].as_string().is_not(None)


class Records(PersonalData):
    backed_up = (Erasure,)
    kinds = (RECORDS, EXAMPLES)
    erased_from = ("domain", "gallery")

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        records = select(Erasure.owner_id, func.count(Erasure.person_digest)).group_by(Erasure.owner_id)
        for gallery_id, result in session.execute(select(Job.gallery_id, Job.result).where(HAS_EXAMPLES)):
            yield Held(EXAMPLES, gallery_id, amount=len(examples_in(result)))
        yield from (Held(RECORDS, owner_id, amount=count) for owner_id, count in session.execute(records))

    def known_ids(self, session: Session, place: Place) -> Iterator[str]:
        return (one for job in _jobs_of(session, place) for one in ids_in_report(job.result))

    def erase(self, session: Session, erasing: Erasing) -> None:
        if erasing.people:
            mentions = Mentions(erasing.people)
            erasing.removed["id_records"] += mentions.remove_from(_jobs_of(session, erasing.place))
            erasing.found |= mentions.found


def _jobs_of(session: Session, place: Place) -> Iterator[Job]:
    return session.scalars(select(Job).where((Job.domain_id == place.id) | (Job.gallery_id == place.id)))
