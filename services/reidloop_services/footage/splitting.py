"""Taking an archive of footage apart, so that each video can be fetched, cut and deleted alone."""

from reidloop_engine.data.archives import ARCHIVE_FAULTS, Files
from reidloop_engine.data.listing import Rejected
from reidloop_engine.video.cutting import copy_crops, save_manifest
from reidloop_engine.video.recordings import Footage
from reidloop_services.db.base import new_id
from reidloop_services.domains.tables import Upload
from reidloop_services.footage import findings
from reidloop_services.footage.findings import Findings
from reidloop_services.footage.tables import Video
from reidloop_services.footage.zips import new_zip, store_recording
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.objects.trash import discard, empty_trash
from reidloop_services.storage import keys


def split_footage(attempt: Attempt, upload: Upload, files: Files, footage: Footage) -> None:
    """What stays as the archive is a manifest, with any ready crops. The loser of a race changes nothing."""
    folder = attempt.key(keys.upload(upload.domain_id, upload.id), f"{new_id()}/")
    videos = []
    for number, recording in enumerate(footage.recordings, 1):
        video = Video(upload_id=upload.id, number=number, path=recording.path, has_boxes=bool(recording.mot))
        try:
            store_recording(attempt.store, f"{folder}video-{number}", recording, files)
            video.key = f"{folder}video-{number}"
        except ARCHIVE_FAULTS as fault:
            damaged = Rejected(recording.path, f"damaged inside the archive ({fault})")
            video.findings = Findings(rejected=[damaged]).model_dump()
        videos.append(video)
    with new_zip(attempt.store, f"{folder}archive") as archive:
        copy_crops(footage.listing.rows, files, archive.writestr)
        save_manifest(footage.listing.rows, archive.writestr)
        archive.writestr(findings.FILE, Findings.of(footage.listing).model_dump_json())
    with attempt.write() as (session, _):
        current = session.get(Upload, upload.id)
        if current and current.archive_key == upload.archive_key:
            discard(session, current.archive_key)
            current.archive_key, current.footage_layout = f"{folder}archive", footage.listing.layout
            session.add_all(videos)
        else:
            discard(session, folder)
    empty_trash(attempt.context)
