"""An import's cut stage, which puts an archive of crops in the place of one with videos."""

import tempfile
from functools import partial

from reidloop_engine.data.archives import Files
from reidloop_engine.data.manifest import write_manifest
from reidloop_engine.video.cutting import MANIFEST, Journal, LazyDetector, copy_crops, cut, joined
from reidloop_engine.video.recordings import Footage
from reidloop_services.core.db.base import new_id
from reidloop_services.core.objects import discard, empty_trash
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.erased.archives import Archive
from reidloop_services.imports.job import IMPORT
from reidloop_services.imports.personal_data import strip_import
from reidloop_services.imports.reading import footage_in
from reidloop_services.jobs.attempt import Attempt, discard_artifacts
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.uploads import videos
from reidloop_services.uploads.videos import Checkpoints, new_zip, open_archive

JOURNAL = "detections"


def run_cut(attempt: Attempt) -> None:
    """If an erasure rewrites the archive meanwhile, it cuts that one, with the detections that it has."""
    with tempfile.TemporaryFile() as journal:
        checkpoints, missing = (
            Checkpoints(attempt, keys.imports(str(attempt.job.gallery_id)), JOURNAL, journal),
            None,
        )
        while archive := strip_import(attempt, attempt.job.id):
            try:
                if _replace_with_crops(attempt, archive, checkpoints):
                    break
            except MissingObjectError:
                if archive.key == missing:
                    raise
                missing = archive.key
    empty_trash(attempt.context)
    with attempt.finish():
        pass


def _replace_with_crops(attempt: Attempt, archive: Archive, checkpoints: Checkpoints) -> bool:
    with attempt.db.read() as session:
        request = IMPORT.request_of(session.get_one(Job, attempt.job.id))
    key = attempt.key(archive.folder, f"{new_id()}/archive")
    with open_archive(attempt.store, archive.key) as files:
        if (footage := footage_in(files, request)) is None:  # an earlier attempt got this far
            return True
        _store_crops(attempt, files, footage, key, checkpoints)
    with attempt.write() as (session, stage):
        current = session.get(Artifact, (attempt.job.id, "archive"))
        if current is None or current.key != archive.key:
            discard(session, key)
            return False
        discard(session, archive.key)
        discard_artifacts(session, Artifact.job_id == attempt.job.id, Artifact.name == JOURNAL)
        request.whole_tracks = request.whole_tracks is not False
        current.key, stage.job.request = key, request.for_rewritten("manifest").model_dump()
    return True


def _store_crops(
    attempt: Attempt, files: Files, footage: Footage, key: str, checkpoints: Checkpoints
) -> None:
    checkpoints.file.seek(0)
    detect = Journal(checkpoints.file, LazyDetector(attempt.settings.detector_choice))

    def progress(done: int, share: float) -> None:
        checkpoints.after_frame((done + share) / len(footage.recordings))

    with new_zip(attempt.store, key) as crops:
        copy_crops(footage.listing.rows, files, crops.writestr)
        parts = [
            cut(recording, files, detect, crops.writestr, partial(progress, done))
            for done, recording in enumerate(footage.recordings)
        ]
        whole = joined(footage.listing, parts)
        crops.writestr(MANIFEST, write_manifest(whole.rows, footage.listing.captured_at))
        crops.writestr(videos.FILE, videos.Findings.of(whole).model_dump_json())
