"""Taking one person out of a domain's rows, in the transaction that accepts the erasure."""

from collections import Counter

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from reidloop_engine.data.listing import clean_id
from reidloop_services.domains.tables import Domain, EvaluationSet, Memory, MemoryItem, Upload
from reidloop_services.erased.mentions import Mentions
from reidloop_services.jobs import transitions
from reidloop_services.jobs.tables import Job, Stage
from reidloop_services.objects.trash import discard
from reidloop_services.updates.archives import came_before
from reidloop_services.updates.job import INGEST
from reidloop_services.updates.rewinding import forget_scores, undo_learning

KINDS = ("memory_images", "evaluation_images", "upload_images", "training_packs", "checkpoints", "id_records")


def remove_person(session: Session, domain: Domain, person_id: str) -> tuple[dict[str, int], list[str]]:
    """What went, and the updates that must do some of their work again."""
    removed = Counter(dict.fromkeys(KINDS, 0))
    remembered = select(MemoryItem.person_id).join(Memory).where(Memory.domain_id == domain.id).distinct()
    known = set(session.scalars(remembered)).union(
        *(upload.train_people for upload in domain.uploads), *(one.people for one in domain.evaluation_sets)
    )
    spellings = {one for one in known if clean_id(one) == clean_id(person_id)}  # as the digest sees them

    memories = _remove_memory_images(session, domain, spellings)
    removed["memory_images"] = len(memories)
    uploads = [upload for upload in domain.uploads if spellings.intersection(upload.train_people)]
    for upload in uploads:
        upload.train_people = [one for one in upload.train_people if one not in spellings]
    undone, restarted = undo_learning(session, set(memories), {upload.id for upload in uploads})
    removed.update(undone)

    tested = [one for one in domain.evaluation_sets if spellings.intersection(one.people)]
    for evaluation_set in tested:
        _replace_with_smaller_set(session, evaluation_set, spellings)
        restarted += forget_scores(session, evaluation_set.id)
    removed["id_records"] = len(uploads) + len(tested)

    mentions = Mentions(person_id)
    mentions.remove_from(session.scalars(select(Job).where(Job.domain_id == domain.id)))
    for upload in domain.uploads:
        if upload.report:
            removed["id_records"] += mentions.has_file_in(upload.report)
            upload.report = mentions.out_of_report(upload.report)
        if review := upload.label_review:
            upload.label_review = mentions.out_of_review(review)
            removed["id_records"] += upload.label_review != review
    return dict(removed), restarted


def has_unread_upload(session: Session, domain: Domain, since: Job | None) -> bool:
    """Whether a retained archive, which came after that job, may hold people whom no row lists."""

    def is_accounted_for(upload: Upload) -> bool:
        if not upload.report or upload.report["errors"] or upload.report["rejected"]:
            return False
        tested = (one.people for one in domain.evaluation_sets if one.upload_id == upload.id)
        return bool(upload.report["people"] == len(set(upload.train_people).union(*tested)))

    retained = select(Upload).where(Upload.domain_id == domain.id, Upload.archive_key.is_not(None))
    uploads = session.scalars(retained.where(~came_before(since)) if since else retained).all()
    return not all(map(is_accounted_for, uploads))


def restart_ingests(session: Session, domain: Domain) -> list[str]:
    """Ingest reads the list of erasures as it starts."""
    own = select(Stage).join(Job).where(Job.domain_id == domain.id)
    running = session.scalars(own.where(Stage.name == INGEST.name, Stage.state == "running")).all()
    for stage in running:
        transitions.requeue(stage)
    return [stage.job_id for stage in running]


def _remove_memory_images(session: Session, domain: Domain, person_ids: set[str]) -> list[str]:
    """From every memory of the domain: live, superseded or unpublished. Gives each image's memory."""
    memories = select(Memory.id).where(Memory.domain_id == domain.id)
    removal = delete(MemoryItem).where(
        MemoryItem.memory_id.in_(memories), MemoryItem.person_id.in_(person_ids)
    )
    rows = session.execute(removal.returning(MemoryItem.memory_id, MemoryItem.key)).all()
    discard(session, *(row.key for row in rows))
    return [row.memory_id for row in rows]


def _replace_with_smaller_set(session: Session, old: EvaluationSet, person_ids: set[str]) -> None:
    """A smaller set is another set: under its new id, no version has a score yet."""
    session.add(
        EvaluationSet(
            domain_id=old.domain_id,
            upload_id=old.upload_id,
            key=old.key,  # read without the person until the erase stage has rewritten it
            keep=old.keep,
            people=[one for one in old.people if one not in person_ids],
            images=old.images,
            single_camera=old.single_camera,
        )
    )
    old.key, old.people = None, []
