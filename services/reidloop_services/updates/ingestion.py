"""The ingest stage."""

import tempfile
from contextlib import suppress
from dataclasses import asdict, replace

from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import ImageSet, write_pack
from reidloop_engine.data.ingest import History, Site, ingest
from reidloop_engine.errors import DataError
from reidloop_services.domains.evaluation_sets import discard_evaluation_set
from reidloop_services.domains.tables import Domain, EvaluationSet, Upload
from reidloop_services.jobs import transitions
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.storage import keys
from reidloop_services.updates.archives import reading_of, strip_upload
from reidloop_services.updates.job import EVALUATE, INGEST, UPDATE, Ingested, UpdateResult


def run_ingest(attempt: Attempt) -> None:
    request = UPDATE.request_of(attempt.job)
    with suppress(DataError):  # ingest meets the same fault, and reports it
        strip_upload(attempt, str(attempt.job.upload_id))
    with attempt.db.read() as session:
        upload = session.get_one(Upload, attempt.job.upload_id)
        history = _history(session.get_one(Domain, upload.domain_id), upload)
    assert upload.archive_key
    with (
        attempt.store.open(upload.archive_key) as archive,
        ingest(
            archive,
            **reading_of(upload, request),
            train=request.train,
            history=history,
            progress=lambda share: attempt.progress(0.5 * share),
        ) as site,
    ):
        if upload.erased_images:
            site.report.warnings.append(
                f"{upload.erased_images} images of people who were erased from this site were deleted."
            )
        if site.report.errors:
            with attempt.write() as (session, stage):
                session.get_one(Upload, upload.id).report = asdict(site.report)
                transitions.fail(stage, "unusable_upload", " ".join(site.report.errors))
            return
        train_key = attempt.key(keys.upload(upload.domain_id, upload.id), "train.zip")
        evaluation_key = attempt.key(keys.evaluation(upload.domain_id), "evaluation.zip")
        if site.train:
            _store_pack(attempt, site.train, train_key, 0.5, 0.6)
        if site.evaluation:
            _store_pack(attempt, site.evaluation, evaluation_key, 0.6, 1.0)

    with attempt.finish() as (session, stage):
        upload = session.get_one(Upload, upload.id)
        upload.report = asdict(site.report)
        domain = session.get_one(Domain, upload.domain_id)
        if request.keep_evaluation_set is not None:  # only now, so that a bad upload changes nothing
            domain.keep_evaluation_set = request.keep_evaluation_set
        _record_evaluation_set(session, domain, upload, site, evaluation_key)
        if site.train:
            upload.train_people = sorted({*upload.train_people, *site.train.by_person})
            attempt.keep(session, "train", train_key)
            INGEST.record(stage, Ingested(training_images=len(site.train)))
        else:
            UPDATE.conclude(stage.job, UpdateResult(model_version=None, promoted=False))
            transitions.skip(
                stage.job, *(name for name in UPDATE.outdated_by("train") if name != EVALUATE.name)
            )


def _history(domain: Domain, upload: Upload) -> History:
    """What the domain's other uploads settled. A second ingest of one upload starts afresh."""
    trained = (other.train_people for other in domain.uploads if other is not upload)
    sets = [kept for kept in domain.evaluation_sets if kept.keep and kept.upload_id != upload.id]
    of_tracks = any(kept.key and not kept.people for kept in sets)
    return History(frozenset().union(*trained), frozenset().union(*(kept.people for kept in sets)), of_tracks)


def _store_pack(attempt: Attempt, images: ImageSet, key: str, start: float, end: float) -> None:
    def read(index: int) -> bytes:
        attempt.progress(start + (end - start) * index / len(images))
        return images.read(index)

    with tempfile.TemporaryFile() as file:
        write_pack(replace(images, read=read), file)
        file.seek(0)
        attempt.store.put(key, file)


def _record_evaluation_set(session: Session, domain: Domain, upload: Upload, site: Site, key: str) -> None:
    keep = domain.keep_evaluation_set
    for earlier in domain.evaluation_sets:
        if earlier.key and (earlier.keep or earlier.upload_id == upload.id):
            if site.evaluation:
                discard_evaluation_set(session, earlier)
            elif not keep:  # it scores this update, and is then purged with it
                earlier.keep, earlier.upload_id = False, upload.id
    if site.evaluation:
        session.add(
            EvaluationSet(
                domain_id=upload.domain_id,
                upload_id=upload.id,
                key=key,
                keep=keep,
                people=list(site.evaluation.by_person),
                images=len(site.evaluation),
                single_camera=site.single_camera,
            )
        )
