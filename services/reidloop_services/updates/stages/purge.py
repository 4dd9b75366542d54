"""The purge stage, which deletes an upload's raw data."""

from sqlalchemy import ColumnElement, delete, exists, select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.objects import discard
from reidloop_services.erased.people import erased_people
from reidloop_services.jobs.attempt import Attempt, discard_artifacts, run_deletion
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.models.scores import KEPT_SETS, score_where_missing
from reidloop_services.models.service import live_version
from reidloop_services.models.tables import Version
from reidloop_services.sites.evaluation_sets import (
    discard_evaluation_set,
    keep_confirmed_pairs,
    take_in_new_footage,
)
from reidloop_services.sites.tables import (
    EvaluationSet,
    LearnedItem,
    LinkAnswer,
    Memory,
    MemoryItem,
    StoredDiagnosis,
    Upload,
)
from reidloop_services.updates.job import CONDENSE, TRAIN
from reidloop_services.updates.joint import borrowed_by
from reidloop_services.uploads.archives import discard_footage, is_overdue


def run_purge(attempt: Attempt) -> None:
    """Before the uploads go, their sites' stored sets take in what was held out of them."""
    with attempt.write() as (session, stage):
        used = select(Upload).where(Upload.id.in_([stage.job.upload_id, *borrowed_by(session, stage.job)]))
        uploads, sets = session.scalars(used).all(), {found.id for found in session.scalars(KEPT_SETS)}
        for upload in uploads:
            keep_confirmed_pairs(session, upload)
    for upload in uploads:
        take_in_new_footage(attempt.context, upload.id)
    with attempt.write() as (session, _):
        for upload in session.scalars(used).all():
            purge_upload(session, upload)
        if any(found.id not in sets for found in session.scalars(KEPT_SETS).all()):
            _score_on_changed_sets(session)
    run_deletion(attempt)


def _score_on_changed_sets(session: Session) -> None:
    """The live version's parent is scored too, so that the two can still be compared."""
    if live := live_version(session):
        score_where_missing(session, live.version)
        if live.parent is not None and session.get_one(Version, live.parent).weights_key:
            score_where_missing(session, live.parent)


def expire_uploads(context: Context) -> None:
    with context.db.write() as session:
        due = select(Upload).where(Upload.domain_id.is_not(None), is_overdue(context.settings))
        for upload in session.scalars(due).all():
            purge_upload(session, upload)


def purge_upload(session: Session, upload: Upload) -> None:
    """The archive, any videos, the training images, the checkpoints, and whatever else no version needs."""
    jobs = select(Job.id).where(Job.upload_id == upload.id)
    users = select(Job.id).where(Job.on_upload(upload.id))
    discard_unpublished_memories(session, Memory.job_id.in_(users))
    is_learned = Artifact.job_id.in_(users) & Artifact.stage.in_((TRAIN.name, CONDENSE.name))
    discard_artifacts(session, Artifact.job_id.in_(jobs) | is_learned)
    made_no_version = jobs.where(~exists().where(Version.job_id == Job.id))
    session.execute(delete(StoredDiagnosis).where(StoredDiagnosis.job_id.in_(made_no_version)))
    keep_confirmed_pairs(session, upload)
    unkept = select(EvaluationSet).where(EvaluationSet.upload_id == upload.id, ~EvaluationSet.keep)
    for evaluation_set in session.scalars(unkept).all():
        discard_evaluation_set(session, evaluation_set)
    session.execute(delete(LinkAnswer).where(LinkAnswer.upload_id == upload.id))
    discard_footage(session, upload)
    if upload.report and upload.failed_ingest:  # nothing else is kept of these people
        upload.report = upload.report | {"examples": []}
    if upload.failed_ingest or not upload.report:
        _forget_copied_items(session, upload)


def _forget_copied_items(session: Session, upload: Upload) -> None:
    """They stay if an earlier ingest made anything of them. An erased track's bar it from later copies."""
    made_a_version = exists().where(Version.job_id == Job.id, Job.on_upload(upload.id))
    made_a_set = exists().where(EvaluationSet.upload_id == upload.id)
    if upload.train_people or session.scalar(select(made_a_version | made_a_set)):
        return
    erased, own = erased_people(session, upload.owner_id), LearnedItem.upload_id == upload.id
    tracks = session.scalars(select(LearnedItem.track).where(own))
    barred = {track for track in tracks if erased.erasure_of(track=track)}
    session.execute(delete(LearnedItem).where(own, LearnedItem.track.not_in(barred)))


def discard_unpublished_memories(session: Session, condition: ColumnElement[bool]) -> None:
    """Their style models stay with the job, which owns them until it publishes."""
    unpublished = select(Memory.id).where(condition, ~exists().where(Version.job_id == Memory.job_id))
    ids = session.scalars(unpublished).all()
    discard(session, *session.scalars(select(MemoryItem.key).where(MemoryItem.memory_id.in_(ids))))
    session.execute(delete(Memory).where(Memory.id.in_(ids)))
