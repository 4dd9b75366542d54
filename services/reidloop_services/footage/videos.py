"""Listing videos."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.domains.tables import Upload
from reidloop_services.footage.tables import Video


def videos_of(session: Session, upload_id: str) -> Sequence[Video]:
    return session.scalars(select(Video).where(Video.upload_id == upload_id).order_by(Video.number)).all()


def waiting(session: Session, domain_id: str) -> Sequence[Video]:
    """Those whose people nobody can list yet: not cut, or cut and not yet read by ingest."""
    held = Video.key.is_not(None) | Video.crops_key.is_not(None)
    return session.scalars(select(Video).join(Upload).where(Upload.domain_id == domain_id, held)).all()
