"""Listing and erasing what an upload holds until its purge: its archive, and all that is made of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.images import MAX_BYTES
from reidloop_engine.errors import DataError
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Json
from reidloop_services.core.personal_data import Erasing, Held, Kind, PersonalData, Picture, Place
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.erased.people import UNCUT_VIDEOS, a_few_of_each, track_name
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.idempotency import free_key
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.models.tables import Version
from reidloop_services.sites.personal_data import WEIGHTS
from reidloop_services.sites.tables import Domain, Upload
from reidloop_services.updates.job import INGEST, UPDATE
from reidloop_services.updates.loss_curve import LossCurve
from reidloop_services.updates.rewinding import IS_CHECKPOINT, forget_scores, restart_ingests, undo_learning
from reidloop_services.updates.stages.purge import expire_uploads, purge_upload
from reidloop_services.uploads.archives import (
    archive_of,
    came_before,
    open_archive,
    retained_uploads,
    waiting,
)
from reidloop_services.uploads.erasing import strip_uploads
from reidloop_services.uploads.unpack import ERASED, discard_video

GONE = "This check was of a site that has since been deleted."

SITE_UPLOADS = select(Upload).where(Upload.domain_id.is_not(None), Upload.purged_at.is_(None))

PURGE = "The version goes live, or the upload's deadline passes with no job at work on it"
ARCHIVES = Kind("archives", "Uploads as they were sent, to learn from and for a retry", PURGE)
TRAINING = Kind("training_images", "Raw photographs that an update trains on", PURGE)
CHECKPOINTS = Kind(
    "checkpoints", "A classifier row for each person, to resume training and to make the memory", PURGE
)


# What versions and their jobs say of a site that is being deleted. Its rows of scores go with it anyway.


def forget_site(session: Session, name: str) -> None:
    """A later site of that name must inherit neither its figures nor its having been learned."""
    for version, job in session.execute(select(Version, Job).join(Job, Job.id == Version.job_id)).all():
        for learned in version.domains:
            learned.deleted |= learned.name == name
        if version.mapping:
            version.mapping = {site: scores for site, scores in version.mapping.items() if site != name}
        version.gate = _without(name, version.gate)
        if job.result and job.result.get("gate"):
            job.result = job.result | {"gate": _without(name, job.result["gate"])}


def _without(name: str, gate: Json) -> Json:
    def quotes_it(check: Json) -> bool:
        in_words = check["reason"].startswith(f"{name} goes ") or f" mAP on {name};" in check["reason"]
        return bool(check.get("domain") == name or in_words)  # earlier releases name it only in words

    checks = [{"passed": one["passed"], "reason": GONE} if quotes_it(one) else one for one in gate["checks"]]
    return gate | {"checks": checks}


class Updates(PersonalData):
    backed_up = (LossCurve,)
    kinds = (ARCHIVES, TRAINING, CHECKPOINTS)
    expiries = (expire_uploads,)
    erased_from = ("domain",)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        for upload in session.scalars(SITE_UPLOADS.where(Upload.archive_key.is_not(None))):
            yield Held(ARCHIVES, upload.domain_id, upload.archive_key, upload.retained_until)
        artifacts = select(Artifact, IS_CHECKPOINT, Job, Upload).select_from(Artifact).join(Job).join(Upload)
        for artifact, is_checkpoint, job, upload in session.execute(artifacts).all():
            if artifact.name == "train":
                images = INGEST.output_of(job).training_images or 0
                yield Held(TRAINING, upload.domain_id, artifact.key, upload.retained_until, images)
            elif is_checkpoint:
                yield Held(CHECKPOINTS, upload.domain_id, artifact.key, upload.retained_until)
            elif artifact.name.partition("-")[0] in ("weights", "maps", "style"):
                yield Held(WEIGHTS, upload.domain_id, artifact.key)

    def pictures(self, context: Context, place: Place, unseen: Counter[str]) -> Iterator[Picture]:
        with context.db.read() as session:
            uploads = retained_uploads(session, place.id)
            unseen["uncut_videos"] += len(waiting(session, place.id))
        for upload in uploads:
            yield from _pictures_in_upload(context, upload.id, unseen)

    def may_hold(self, session: Session, place: Place, since_job: int) -> bool:
        uploads = retained_uploads(session, place.id, ~came_before(since_job))
        return not all(_is_accounted_for(session.get_one(Domain, place.id), upload) for upload in uploads)

    def erase(self, session: Session, erasing: Erasing) -> None:
        uploads = retained_uploads(session, erasing.place.id)
        if holding := {
            upload.id for upload in uploads if erasing.tracks_of(upload.id)
        }:  # no row lists its tracks
            erasing.changed |= holding
            erasing.unread = True
        _erase_videos(session, erasing, uploads)
        undone, rewound = undo_learning(session, erasing.changed)
        erasing.removed.update(undone, upload_images=0, training_packs=0, checkpoints=0)
        erasing.restarted.update(rewound, forget_scores(session, erasing.changed))
        if erasing.unread or erasing.removed.total():
            erasing.restarted.update(restart_ingests(session, erasing.place.id))

    def rewrite(self, attempt: Attempt, place_id: str, erasure_id: int) -> None:
        strip_uploads(attempt, place_id, erasure_id, purge_upload)

    def delete(self, session: Session, erasing: Erasing) -> None:
        forget_site(session, erasing.place.name)
        erasing.restarted.update(undo_learning(session, erasing.changed)[1])

    def restored(self, session: Session, failed_jobs: list[str]) -> None:
        for job_id in session.scalars(select(Job.id).where(UPDATE.jobs, Job.id.in_(failed_jobs))).all():
            free_key(session, job_id)
        for upload in session.scalars(SITE_UPLOADS).all():
            purge_upload(session, upload)


def _erase_videos(session: Session, erasing: Erasing, uploads: Sequence[Upload]) -> None:
    """Nobody can tell whom a video shows until it is cut."""
    videos = waiting(session, erasing.place.id)
    if erasing.videos is None:
        erasing.videos = bool(erasing.tracks)
    if erasing.videos:
        for video in videos:
            discard_video(session, video, ERASED)
            erasing.removed["videos"] += 1
            erasing.found.add(UNCUT_VIDEOS)
        erasing.unread |= any(not upload.report or upload.failed_ingest for upload in uploads)
    elif videos:
        erasing.notes.append(
            f"Videos that are not yet cut may show the person, and were kept: {len(videos)}."
        )


def _pictures_in_upload(context: Context, upload_id: str, unseen: Counter[str]) -> Iterator[Picture]:
    """They come from the archive, since the training images lack some of it, and go with an erasure."""
    with context.db.read() as session:
        archive = archive_of(session, upload_id)
    if archive is None:
        return
    try:
        with open_archive(context.store, archive.key) as files:
            footage = None
            with suppress(DataError):
                footage = archive.footage(files)
            unseen["uncut_videos"] += len(footage.recordings) if footage else 0
            rows = (footage.listing if footage else archive.crops(files)).rows
            images = (Picture(row.person_id, track_name(upload_id, row.track), row.camera) for row in rows)
            yield from a_few_of_each(images, lambda index: files[rows[index].path].read(MAX_BYTES))
    except (DataError, MissingObjectError):  # or it has just been replaced
        unseen["unread_archives"] += 1


def _is_accounted_for(domain: Domain, upload: Upload) -> bool:
    """Whether the site's rows list everyone in its archive."""
    if not upload.report or upload.report["errors"] or upload.report["rejected"]:
        return False
    tested = (one.people for one in domain.evaluation_sets if one.upload_id == upload.id)
    return bool(upload.report["people"] == len(set(upload.train_people).union(*tested)))
