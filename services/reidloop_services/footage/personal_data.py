from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.declaration import Held, Kind, PersonalData
from reidloop_services.domains.tables import Upload
from reidloop_services.footage.tables import Video
from reidloop_services.settings import Settings

VIDEOS = Kind(
    "videos",
    "Whole frames, which show bystanders, to cut crops from; then the crops until ingest reads them",
    "The video's crops are stored, or the upload's deadline passes",
)


class Videos(PersonalData):
    left_out = (Video,)  # raw footage
    objects = (Video.key, Video.crops_key)
    kinds = (VIDEOS,)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        for video, upload in session.execute(select(Video, Upload).join(Upload)):
            for key, count in ((video.key, 1), (video.crops_key, 0)):
                if key:
                    yield Held(VIDEOS, upload.domain_id, key, upload.retained_until, count)
