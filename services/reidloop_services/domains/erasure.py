"""Taking people out of a site's rows."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from reidloop_engine.data.listing import clean_id
from reidloop_services.declaration import Erasing
from reidloop_services.domains.tables import Domain, EvaluationSet, Memory, MemoryItem, Upload
from reidloop_services.erased.mentions import Mentions
from reidloop_services.objects.trash import discard


def listed_people(session: Session, domain: Domain) -> set[str]:
    """In the spellings that were stored."""
    remembered = select(MemoryItem.person_id).join(Memory).where(Memory.domain_id == domain.id).distinct()
    return set(session.scalars(remembered)).union(
        *(upload.train_people for upload in domain.uploads), *(one.people for one in domain.evaluation_sets)
    )


def remove_people(session: Session, erasing: Erasing) -> None:
    domain = session.get_one(Domain, erasing.place.id)
    spellings = {one for one in listed_people(session, domain) if clean_id(one) in erasing.people}
    _remove_memory_images(session, erasing, spellings)
    trained = [upload for upload in domain.uploads if spellings.intersection(upload.train_people)]
    for upload in trained:
        upload.train_people = [one for one in upload.train_people if one not in spellings]
    tested = [one for one in domain.evaluation_sets if spellings.intersection(one.people)]
    for evaluation_set in tested:
        _replace_with_smaller_set(session, evaluation_set, spellings)
    erasing.changed |= {one.id for one in trained} | {one.id for one in tested}
    mentioning = sum(
        _remove_mentions(one, Mentions(whom)) for one in domain.uploads for whom in erasing.people
    )
    erasing.removed.update(evaluation_images=0, id_records=len(trained) + len(tested) + mentioning)


def _remove_memory_images(session: Session, erasing: Erasing, person_ids: set[str]) -> None:
    """From every memory of the site: live, superseded or unpublished."""
    memories = select(Memory.id).where(Memory.domain_id == erasing.place.id)
    removal = delete(MemoryItem).where(
        MemoryItem.memory_id.in_(memories), MemoryItem.person_id.in_(person_ids)
    )
    rows = session.execute(removal.returning(MemoryItem.memory_id, MemoryItem.key)).all()
    discard(session, *(row.key for row in rows))
    erasing.removed["memory_images"] = len(rows)
    erasing.changed |= {row.memory_id for row in rows}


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


def _remove_mentions(upload: Upload, mentions: Mentions) -> int:
    """Gives how many of its records named them."""
    records = 0
    if upload.report:
        records += mentions.has_file_in(upload.report)
        upload.report = mentions.out_of_report(upload.report)
    if review := upload.label_review:
        upload.label_review = mentions.out_of_review(review)
        records += upload.label_review != review
    return records
