from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.declaration import Held, Kind, PersonalData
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

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        artifacts = select(Artifact, Upload).select_from(Artifact).join(Job).join(Upload)
        for artifact, upload in session.execute(artifacts.where(Artifact.name.startswith("link"))):
            proposals = int(artifact.name != "links")
            yield Held(LINKS, upload.domain_id, artifact.key, upload.retained_until, proposals)
        answered = select(Upload.domain_id, Upload.retained_until).join(LinkAnswer)
        for domain_id, deadline in session.execute(answered):
            yield Held(ANSWERS, domain_id, deadline=deadline)
