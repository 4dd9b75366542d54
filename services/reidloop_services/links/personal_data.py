from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.declaration import Erasing, Held, Kind, PersonalData
from reidloop_services.domains.tables import Upload
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.links.tables import Link, LinkAnswer
from reidloop_services.settings import Settings

LINKS = Kind(
    "links",
    "Which tracks the model took for one person, with crops of some for an operator to review",
    "The upload is purged",
)
ANSWERS = Kind("link_answers", "Whether an operator took two tracks for one person", LINKS.until)


class TrackLinks(PersonalData):
    left_out = (Link, LinkAnswer)  # they are about raw footage
    kinds = (LINKS, ANSWERS)
    erased_from = ("domain",)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        artifacts = select(Artifact, Upload).select_from(Artifact).join(Job).join(Upload)
        for artifact, upload in session.execute(artifacts.where(Artifact.name.startswith("link"))):
            proposals = int(artifact.name != "links")
            yield Held(LINKS, upload.domain_id, artifact.key, upload.retained_until, proposals)
        answered = select(Upload.domain_id, Upload.retained_until).join(LinkAnswer)
        for domain_id, deadline in session.execute(answered):
            yield Held(ANSWERS, domain_id, deadline=deadline)

    def erase(self, session: Session, erasing: Erasing) -> None:
        """The links go later, with all that the upload's training made."""
        for answer in session.scalars(
            select(LinkAnswer).join(Upload).where(Upload.domain_id == erasing.place.id)
        ).all():
            if {
                f"{answer.upload_id}/{key}" for key in (answer.first_track, answer.second_track)
            } & erasing.tracks:
                session.delete(answer)
                erasing.removed["link_answers"] += 1
