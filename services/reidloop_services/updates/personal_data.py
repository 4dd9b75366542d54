"""Listing and erasing what an upload holds until its purge: its archive, and all that is made of it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.errors import DataError
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Json
from reidloop_services.core.personal_data import Erasing, Held, Kind, PersonalData, Picture, Place
from reidloop_services.core.settings import Settings
from reidloop_services.erased.archives import give_up
from reidloop_services.erased.people import UNCUT_VIDEOS
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.idempotency import free_key
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.models.tables import Version
from reidloop_services.sites.personal_data import WEIGHTS
from reidloop_services.sites.tables import Domain, Upload
from reidloop_services.updates.archives import (
    ERASED,
    came_before,
    discard_video,
    forget_video_names,
    is_accounted_for,
    pictures_in_upload,
    retained_uploads,
    strip_upload,
)
from reidloop_services.updates.job import INGEST, UPDATE
from reidloop_services.updates.loss_curve import LossCurve
from reidloop_services.updates.rewinding import IS_CHECKPOINT, forget_scores, restart_ingests, undo_learning
from reidloop_services.updates.stages.purge import expire_uploads, purge_upload
from reidloop_services.uploads.videos import VIDEOS, waiting

GONE = "This check was of a site that has since been deleted."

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
        for upload in retained_uploads(session):
            yield Held(ARCHIVES, upload.domain_id, upload.archive_key, upload.retained_until)
        artifacts = select(Artifact, IS_CHECKPOINT, Job, Upload).select_from(Artifact).join(Job).join(Upload)
        for artifact, is_checkpoint, job, upload in session.execute(artifacts).all():
            if artifact.name == "train":
                images = INGEST.output_of(job).training_images or (upload.report or {})["splits"]["train"]
                yield Held(TRAINING, upload.domain_id, artifact.key, upload.retained_until, images)
            elif is_checkpoint:
                yield Held(CHECKPOINTS, upload.domain_id, artifact.key, upload.retained_until)
            elif artifact.name.startswith("detections-"):
                yield Held(VIDEOS, upload.domain_id, artifact.key, upload.retained_until, 0)
            elif artifact.name.partition("-")[0] in ("weights", "maps", "style"):
                yield Held(WEIGHTS, upload.domain_id, artifact.key)

    def pictures(self, context: Context, place: Place, unseen: Counter[str]) -> Iterator[Picture]:
        with context.db.read() as session:
            uploads = retained_uploads(session, Upload.domain_id == place.id)
            unseen["uncut_videos"] += len(waiting(session, place.id))
        for upload in uploads:
            yield from pictures_in_upload(context, upload.id, unseen)

    def may_hold(self, session: Session, place: Place, since_job: int) -> bool:
        uploads = retained_uploads(session, Upload.domain_id == place.id, ~came_before(since_job))
        return not all(is_accounted_for(session.get_one(Domain, place.id), upload) for upload in uploads)

    def erase(self, session: Session, erasing: Erasing) -> None:
        uploads = retained_uploads(session, Upload.domain_id == erasing.place.id)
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
        with attempt.db.read() as session:
            uploads = retained_uploads(session, Upload.domain_id == place_id, came_before(attempt.job.number))
        for upload in uploads:
            try:
                strip_upload(attempt, upload.id)
            except DataError:
                with attempt.write() as (session, _):
                    if unreadable := session.get(Upload, upload.id):
                        give_up(session, Job.on_upload(upload.id), erasure_id)
                        purge_upload(session, unreadable)

    def delete(self, session: Session, erasing: Erasing) -> None:
        forget_site(session, erasing.place.name)
        forget_video_names(session)
        erasing.restarted.update(undo_learning(session, erasing.changed)[1])

    def restored(self, session: Session, failed_jobs: list[str]) -> None:
        for job_id in session.scalars(select(Job.id).where(UPDATE.jobs, Job.id.in_(failed_jobs))).all():
            free_key(session, job_id)
        for upload in session.scalars(select(Upload).where(Upload.purged_at.is_(None))).all():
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
