"""Joining the videos' crops to the upload's archive, which is then like any upload of tracks."""

from reidloop_engine.data.listing import Row
from reidloop_engine.data.manifest import read_manifest
from reidloop_engine.video.cutting import copy_crops, save_manifest
from reidloop_services.db.base import new_id
from reidloop_services.domains.tables import Upload
from reidloop_services.footage import findings
from reidloop_services.footage.videos import videos_of
from reidloop_services.footage.zips import new_zip, open_archive
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.objects.trash import discard, empty_trash
from reidloop_services.storage import keys


def join_crops(attempt: Attempt, upload_id: str) -> None:
    """Once every video is cut. If an erasure changes one of the parts meanwhile, it looks again."""
    while True:
        with attempt.db.read() as session:
            upload, videos = session.get_one(Upload, upload_id), videos_of(session, upload_id)
        parts = [key for key in (upload.archive_key, *(video.crops_key for video in videos)) if key]
        if len(parts) < 2 or any(video.key for video in videos):
            return
        key = attempt.key(keys.upload(upload.domain_id, upload.id), f"{new_id()}/archive")
        _store_joined(attempt, parts, key)
        with attempt.write() as (session, _):
            upload, videos = session.get_one(Upload, upload_id), videos_of(session, upload_id)
            if {upload.archive_key, *(video.crops_key for video in videos)}.issuperset(parts):
                discard(session, *parts)
                upload.archive_key = key
                for video in videos:
                    video.crops_key = None
            else:
                discard(session, key)
        empty_trash(attempt.context)


def _store_joined(attempt: Attempt, parts: list[str], key: str) -> None:
    rows: list[Row] = []
    with new_zip(attempt.store, key) as archive:
        for part in parts:
            with open_archive(attempt.store, part) as files:
                own = read_manifest(files).rows
                copy_crops(own, files, archive.writestr)
                rows += own
                if findings.FILE in files:
                    archive.writestr(findings.FILE, files[findings.FILE].load())
        save_manifest(rows, archive.writestr)
