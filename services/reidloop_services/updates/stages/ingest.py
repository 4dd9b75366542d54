"""The ingest stage, which turns an upload's archive into a report, a training set and an evaluation set."""

import tempfile
from dataclasses import asdict, replace

from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from reidloop_engine.data.archives import Files
from reidloop_engine.data.image_set import ImageSet, write_pack
from reidloop_engine.data.ingest import History, Site, ingest
from reidloop_engine.data.listing import Report
from reidloop_engine.errors import DataError
from reidloop_engine.linking.site import has_unnamed_tracks
from reidloop_engine.video.cutting import add_findings
from reidloop_services.core.objects import discard
from reidloop_services.core.storage import keys
from reidloop_services.erased.people import track_name
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.models.service import live_version
from reidloop_services.sites.evaluation_sets import (
    HELD_OUT_DAYS,
    discard_evaluation_set,
    new_footage_of,
    set_with_same_images,
)
from reidloop_services.sites.tables import Domain, EvaluationSet, LearnedItem, Upload
from reidloop_services.updates.job import (
    EVALUATE,
    INGEST,
    PURGE,
    UPDATE,
    Ingested,
    UpdateRequest,
    UpdateResult,
)
from reidloop_services.uploads.archives import Archive, findings_of, open_archive
from reidloop_services.uploads.erasing import crops_to_read


def run_ingest(attempt: Attempt) -> None:
    try:
        archive = crops_to_read(attempt)
        with open_archive(attempt.store, archive.key) as files:
            _ingest_crops(attempt, archive, files)
    except DataError as error:
        refuse(attempt, Report(errors=[str(error)]))


def _ingest_crops(attempt: Attempt, archive: Archive, files: Files) -> None:
    request, upload = UPDATE.request_of(attempt.job), archive.upload
    with attempt.db.read() as session:
        history, of_videos = _history(session, upload, request), findings_of(session, upload, files)
    with ingest(
        files,
        **archive.reading,
        train=request.train,
        history=history,
        progress=lambda share: attempt.progress(0.5 * share),
    ) as site:
        if of_videos:
            add_findings(site.report, of_videos)
        if upload.erased_images:
            site.report.warnings.append(
                f"{upload.erased_images} images of people who were erased from this site were deleted."
            )
        _report_on_companionship(request, site)
        if site.report.errors:
            refuse(attempt, site.report)
            return
        train_key = attempt.key(upload.folder, "train.zip")
        evaluation_key = attempt.key(keys.evaluation(upload.owner_id), "evaluation.zip")
        if site.train:
            _store_pack(attempt, site.train, train_key, 0.5, 0.6)
        if held_out := site.evaluation or site.new_footage:
            _store_pack(attempt, held_out, evaluation_key, 0.6, 1.0)
    same_id = set_with_same_images(attempt.context, upload.id, evaluation_key) if site.evaluation else None

    with attempt.finish() as (session, stage):
        upload = session.get_one(Upload, upload.id)
        upload.report = asdict(site.report)
        domain = session.get_one(Domain, upload.domain_id)
        if request.keep_evaluation_set is not None:  # only now, so that a bad upload changes nothing
            domain.keep_evaluation_set = request.keep_evaluation_set
        # It is read again, since a deadline that was set meanwhile has withdrawn the upload's choice.
        if (days := UPDATE.request_of(stage.job).evaluation_retention_days) is not None:
            domain.choose_retention(days)
        keep = domain.keep_evaluation_set and attempt.settings.keep_photographs
        _record_evaluation_set(session, domain, upload, site, evaluation_key, keep, same_id)
        if site.train:
            upload.train_people = sorted({*upload.train_people, *site.train.by_person})
            attempt.keep(session, "train", train_key)
            INGEST.record(stage, Ingested(training_images=len(site.train)))
            if request.defer:
                UPDATE.conclude(stage.job, UpdateResult(model_version=None, promoted=False, deferred=True))
                scheduler.skip(stage.job, *UPDATE.outdated_by("train"), PURGE.name)
        else:
            UPDATE.conclude(stage.job, UpdateResult(model_version=None, promoted=False))
            scheduler.skip(
                stage.job, *(name for name in UPDATE.outdated_by("train") if name != EVALUATE.name)
            )


def _report_on_companionship(request: UpdateRequest, site: Site) -> None:
    """Add to ingest's report what bears on learning this upload with others."""
    if request.shares_an_update and site.train and has_unnamed_tracks(site.train):
        site.report.errors.append("Tracks without person ids are learned in an update of their own.")
    if request.together and not (site.train or site.report.errors):
        site.report.errors.append(
            "This upload has no training images, so nothing can be learned with it. "
            "Send it without `together`. The other sites' uploads are still waiting."
        )
    if request.defer and (request.recipe_chosen or request.fresh or not request.promote):
        site.report.warnings.append(
            "`recipe`, `set`, `fresh` and `promote` do nothing for a deferred upload. "
            "Give them to the update that learns it."
        )


def refuse(attempt: Attempt, report: Report) -> None:
    with attempt.write() as (session, stage):
        session.get_one(Upload, stage.job.upload_id).report = asdict(report)
        scheduler.fail(stage, "unusable_upload", " ".join(report.errors))


def _history(session: Session, upload: Upload, request: UpdateRequest) -> History:
    """What the domain's other uploads settled. A second ingest of one upload starts afresh."""
    domain, live = session.get_one(Domain, upload.domain_id), live_version(session)
    trained = (other.train_people for other in domain.uploads if other.id != upload.id)
    staying = [] if request.replace_evaluation_set else domain.stored_sets
    sets = [kept for kept in staying if kept.keep and {*kept.members.values()} - {upload.id}]
    of_tracks = any(kept.key and not kept.people for kept in sets)
    if any(kept.people for kept in sets):  # it may yet take in those whom other updates have held out
        sets += [one for one in domain.evaluation_sets if one.is_new_footage and one.upload_id != upload.id]
    is_learned = live is not None and any(one.name == domain.name and one.memory_id for one in live.domains)
    # A set that is about to go would still score this update, on people whom it may have learned.
    has_people = any(one.key and one.people for one in domain.stored_sets)
    again = _tracks_that_came_before(session, domain, upload)
    tested = {name for one in domain.evaluation_sets for name in one.tracks}
    return History(
        frozenset().union(*trained),
        frozenset().union(*(kept.people for kept in sets)),
        of_tracks,
        can_be_estimated=is_learned and not has_people and not request.replace_evaluation_set,
        trained_tracks=frozenset(key for key, _ in again),
        tested_tracks=frozenset(key for key, earlier in again if earlier in tested),
    )


def _tracks_that_came_before(session: Session, domain: Domain, upload: Upload) -> list[tuple[str, str]]:
    """Pairs the keys of its tracks with their names in the uploads that were read before it.

    Two copies of a gallery may overlap, and the second may have been made before the first was read.
    """
    read = [one for one in domain.uploads if one.report and not one.failed_ingest]
    earlier = [one.id for one in read if upload not in read or one.created_at < upload.created_at]
    own, other = aliased(LearnedItem), aliased(LearnedItem)
    pairs = select(own.track, other.track).join(other, other.item_id == own.item_id)
    found = session.execute(pairs.where(own.upload_id == upload.id, other.upload_id.in_(earlier)))
    return [(name.partition("/")[2], before) for name, before in found]


def _store_pack(attempt: Attempt, images: ImageSet, key: str, start: float, end: float) -> None:
    def read(index: int) -> bytes:
        attempt.progress(start + (end - start) * index / len(images))
        return images.read(index)

    with tempfile.TemporaryFile() as file:
        write_pack(replace(images, read=read), file)
        file.seek(0)
        attempt.store.put(key, file)


def _record_evaluation_set(
    session: Session, domain: Domain, upload: Upload, site: Site, key: str, keep: bool, same_id: str | None
) -> None:
    """A set that an earlier ingest made of the same images stays, so that scores on it can be compared."""
    same = next((one for one in domain.evaluation_sets if one.id == same_id and one.key), None)
    for earlier in new_footage_of(session, upload.id):
        discard_evaluation_set(session, earlier)
    for earlier in domain.stored_sets:
        if earlier.key and earlier is not same and (earlier.keep or earlier.upload_id == upload.id):
            if site.evaluation:
                discard_evaluation_set(session, earlier)
            elif not keep:  # it scores this update, and is then purged with it
                earlier.origins = {
                    person: earlier.origins.get(person, earlier.upload_id) for person in earlier.people
                }
                earlier.keep, earlier.upload_id = False, upload.id
    if same:
        same.keep = keep
        discard(session, key)
    elif images := site.evaluation or site.new_footage:
        session.add(
            EvaluationSet(
                domain_id=upload.domain_id,
                upload_id=upload.id,
                key=key,
                keep=keep and not site.new_footage,
                is_new_footage=bool(site.new_footage),
                default_retention_days=None if site.split_is_given else HELD_OUT_DAYS,
                people=list(images.by_person),
                tracks=[track_name(upload.id, track) for track in images.by_track],
                images=len(images),
                single_camera=site.single_camera,
                kind="label-free" if images.is_held_out_tracks else "labelled",
            )
        )
