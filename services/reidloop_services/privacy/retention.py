"""Deadlines."""

from datetime import timedelta

from sqlalchemy import exists, select

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.domains.tables import Upload
from reidloop_services.galleries.removal import remove_items
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.imports.job import IMPORT
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job
from reidloop_services.updates.purge import purge_upload

ITEMS_PER_TRANSACTION = 5000


def expire_uploads(context: Context) -> None:
    """An upload that a job still works on waits for that job to end."""
    with context.db.write() as session:
        in_use = exists().where(Job.upload_id == Upload.id, Job.state.in_(ACTIVE))
        due = select(Upload).where(Upload.purged_at.is_(None), Upload.retained_until < now(), ~in_use)
        for upload in session.scalars(due).all():
            purge_upload(session, upload)
        oldest = now() - timedelta(days=context.settings.upload_retention_days)
        imports = select(Job.id).where(IMPORT.jobs, Job.state.not_in(ACTIVE), Job.created_at < oldest)
        discard_artifacts(session, Artifact.job_id.in_(imports))


def expire_gallery_items(context: Context) -> None:
    while _expire_some_items(context):
        context.db.forget_deleted_rows()


def _expire_some_items(context: Context) -> bool:
    with context.db.write() as session:
        for gallery in session.scalars(select(Gallery).where(Gallery.retention_days.is_not(None))).all():
            oldest = now() - timedelta(days=gallery.retention_days or 0)
            due = select(GalleryItem.id).where(
                GalleryItem.gallery_id == gallery.id, GalleryItem.created_at < oldest
            )
            if ids := session.scalars(due.limit(ITEMS_PER_TRANSACTION)).all():
                remove_items(session, gallery, GalleryItem.id.in_(ids))
                return True
    return False
