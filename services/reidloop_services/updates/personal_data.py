"""Listing and erasing what an upload holds until its purge: its archive, and all that is made of it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlalchemy import BigInteger, bindparam, delete, func, or_, select
from sqlalchemy.orm import Session

from reidloop_engine.data.images import MAX_BYTES
from reidloop_engine.errors import DataError
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Json
from reidloop_services.core.personal_data import Erasing, Held, Kind, PersonalData, Picture, Place
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.erased.people import UNCUT_VIDEOS, a_few_of_each, track_name
from reidloop_services.galleries.tables import GalleryItem
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.idempotency import free_key
from reidloop_services.jobs.tables import Artifact, Job, Stage
from reidloop_services.models.tables import Version
from reidloop_services.sites.personal_data import WEIGHTS
from reidloop_services.sites.tables import Domain, LearnedItem, Upload
from reidloop_services.updates.job import INGEST, UNPACK, UPDATE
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
LEARNED = Kind(
    "learned_items",
    "Which items of a gallery a site learned, with their person ids, so that an erasure reaches the site",
    "The item is erased, the site or the gallery is deleted, or an upload that was refused is purged",
)
SITE_KEEPS = (
    "The site {name!r} learned from this gallery, and keeps its memories, its evaluation set and any upload "
    "that it still holds. Erase people there, or delete it too."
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


class LearnedItems(PersonalData):
    """It comes before the gallery's own turn, while the items that an erasure chooses are still there."""

    kinds = (LEARNED,)
    erased_from = ("domain", "gallery")

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        counts = select(Upload.domain_id, func.count()).join(LearnedItem).group_by(Upload.domain_id)
        return (Held(LEARNED, site, amount=count) for site, count in session.execute(counts))

    def known_ids(self, session: Session, place: Place) -> Iterator[str]:
        own = (Upload.domain_id == place.id) | (LearnedItem.gallery_id == place.id)
        return filter(None, session.scalars(select(LearnedItem.person_id).join(Upload).where(own).distinct()))

    def erase(self, session: Session, erasing: Erasing) -> None:
        if erasing.place.kind == "gallery":
            _restart_copies(session, erasing)
            _pass_on_to_sites(session, erasing)
            return
        of_site = LearnedItem.upload_id.in_(select(Upload.id).where(Upload.domain_id == erasing.place.id))
        if erasing.tracks:  # Each copy of an item has a track of its own.
            copies = session.execute(select(LearnedItem.item_id, LearnedItem.track).where(of_site)).all()
            theirs = {item for item, track in copies if track in erasing.tracks}
            erasing.tracks.update(track for item, track in copies if item in theirs)
        for row in session.scalars(
            select(LearnedItem).where(of_site, LearnedItem.person_id.in_(erasing.people))
        ).all():
            erasing.found.add(str(row.person_id))
            row.person_id = None

    def delete(self, session: Session, erasing: Erasing) -> None:
        """Like an item's expiry, a gallery's deletion takes back nothing that a site has learned."""
        if erasing.place.kind == "gallery":
            _restart_copies(session, erasing)
            own = LearnedItem.gallery_id == erasing.place.id
            sites = (
                select(Domain.name).join(Upload).join(LearnedItem).where(own).distinct().order_by(Domain.name)
            )
            erasing.notes += [SITE_KEEPS.format(name=name) for name in session.scalars(sites)]
            session.execute(delete(LearnedItem).where(own))


def _restart_copies(session: Session, erasing: Erasing) -> None:
    running = select(Stage).join(Job).where(UPDATE.jobs, Stage.name == UNPACK.name, Stage.state == "running")
    for stage in session.scalars(running).all():
        if (source := UPDATE.request_of(stage.job).from_gallery) and source.id == erasing.place.id:
            scheduler.requeue(stage)
            erasing.restarted.add(stage.job_id)


def _pass_on_to_sites(session: Session, erasing: Erasing) -> None:
    """Each site that learned any of the items erases their tracks. Some may have expired from the gallery."""
    theirs = GalleryItem.gallery_id == erasing.place.id, GalleryItem.person_id.in_(erasing.people)
    # As text, since a grouped person may have more items than a statement may have parameters.
    listed = bindparam(None, [*erasing.item_ids], expanding=True, literal_execute=True, type_=BigInteger)
    chosen = (LearnedItem.gallery_id == erasing.place.id) & or_(
        LearnedItem.item_id.in_(listed),
        LearnedItem.item_id.in_(select(GalleryItem.id).where(*theirs)),
        LearnedItem.person_id.in_(erasing.people),
    )
    by_site: dict[Domain, list[LearnedItem]] = defaultdict(list)
    for site, row in session.execute(
        select(Domain, LearnedItem).join_from(Domain, Upload).join(LearnedItem).where(chosen)
    ):
        by_site[site].append(row)
    if by_site:
        session.execute(delete(LearnedItem).where(chosen), execution_options={"synchronize_session": False})
    for site, rows in by_site.items():
        named, tracks = {row.person_id for row in rows if row.person_id}, {row.track for row in rows}
        others = select(LearnedItem.person_id).join(Upload).where(Upload.domain_id == site.id)
        staying = set(session.scalars(others.where(LearnedItem.person_id.in_(named))))
        # An evaluation set knows its people and not their tracks, so whoever is in one goes whole.
        tested = {person for one in site.evaluation_sets for person in one.people}
        people = (named - staying) | (named & (tested | erasing.people))
        place = Place("domain", site.id, site.name)
        erasing.onward.append(Erasing(place, people, tracks, videos=False, found=people | tracks))
        erasing.found |= named & erasing.people
        erasing.learned_items.update(row.item_id for row in rows)
        erasing.removed["learned_items"] += len(rows)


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
