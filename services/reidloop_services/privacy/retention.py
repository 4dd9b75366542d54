"""Deadlines."""

from datetime import timedelta

from sqlalchemy import delete, exists, select

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.domains.tables import Upload
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job
from reidloop_services.privacy.purge import purge_upload
from reidloop_services.privacy.trash import discard

ITEMS_PER_TRANSACTION = 5000


def expire_uploads(context: Context) -> None:
    """An upload that a job still works on waits for that job to end."""
    with context.db.write() as session:
        in_use = exists().where(Job.upload_id == Upload.id, Job.state.in_(ACTIVE))
        due = select(Upload).where(Upload.purged_at.is_(None), Upload.retained_until < now(), ~in_use)
        for upload in session.scalars(due).all():
            purge_upload(session, upload)
        oldest = now() - timedelta(days=context.settings.upload_retention_days)
        imports = select(Job.id).where(
            Job.kind == "import", Job.state.not_in(ACTIVE), Job.created_at < oldest
        )
        discard_artifacts(session, Artifact.job_id.in_(imports))


def expire_gallery_items(context: Context) -> None:
    while _expire_some_items(context):
        context.db.forget_deleted_rows()


def _expire_some_items(context: Context) -> bool:
    with context.db.write() as session:
        for gallery in session.scalars(select(Gallery).where(Gallery.retention_days.is_not(None))).all():
            own = GalleryItem.gallery_id == gallery.id
            oldest = now() - timedelta(days=gallery.retention_days or 0)
            due = (
                select(GalleryItem.id)
                .where(own, GalleryItem.created_at < oldest)
                .limit(ITEMS_PER_TRANSACTION)
            )
            removal = delete(GalleryItem).where(GalleryItem.id.in_(due)).returning(GalleryItem.image_key)
            if image_keys := session.scalars(removal).all():
                discard(session, *image_keys)
                gallery.removals += 1
                if not session.scalar(select(exists().where(own))):
                    gallery.version = None
                return True
    return False
