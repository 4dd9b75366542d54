"""Taking people and tracks out of a site's rows."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import Track
from reidloop_engine.data.listing import clean_id
from reidloop_services.declaration import Erasing
from reidloop_services.domains.evaluation_sets import empty_row
from reidloop_services.domains.tables import Domain, EvaluationSet, Memory, MemoryItem, MemorySource, Upload
from reidloop_services.erased.mentions import Mentions
from reidloop_services.objects.trash import discard


def memory_items(session: Session, domain_id: str) -> Sequence[MemoryItem]:
    """Of every memory of the site: live, superseded or unpublished."""
    own = select(MemoryItem).join(Memory).where(Memory.domain_id == domain_id)
    return session.scalars(own.order_by(MemoryItem.id)).all()


def memory_sources(session: Session, domain_id: str) -> Sequence[MemorySource]:
    return session.scalars(select(MemorySource).join(Memory).where(Memory.domain_id == domain_id)).all()


def remove_people(session: Session, erasing: Erasing) -> None:
    domain = session.get_one(Domain, erasing.place.id)
    _remove_memory_images(session, erasing)
    records = 0
    for upload in domain.uploads:
        if (people := _without(erasing, upload.train_people)) != upload.train_people:
            upload.train_people, records = people, records + 1
            erasing.changed.add(upload.id)
    records += sum(_shrink(session, erasing, one) for one in domain.evaluation_sets)
    mentions = Mentions(erasing.people)
    for upload in domain.uploads:
        records += _remove_mentions(upload, mentions)
        _remove_examples(upload, erasing.tracks_of(upload.id))
    erasing.found |= mentions.found
    erasing.removed.update(evaluation_images=0, id_records=records)


def _without(erasing: Erasing, people: list[str]) -> list[str]:
    """Earlier releases stored ids as they were typed."""
    erasing.found |= erasing.people.intersection(map(clean_id, people))
    return [one for one in people if clean_id(one) not in erasing.people]


def _remove_memory_images(session: Session, erasing: Erasing) -> None:
    """A linked person goes whole, with every track that the model took for them. So does anyone's group."""

    def is_theirs(row: MemoryItem | MemorySource) -> bool:
        is_named = bool(row.person_id) and clean_id(row.person_id) in erasing.people
        return is_named or not erasing.tracks.isdisjoint(row.tracks)

    items, sources = memory_items(session, erasing.place.id), memory_sources(session, erasing.place.id)
    rows: list[MemoryItem | MemorySource] = [*items, *sources]
    erasing.tracks.update(*(row.tracks for row in rows if row.model_labelled and is_theirs(row)))
    theirs = {*filter(is_theirs, rows)}
    groups = {(row.memory_id, row.group_number) for row in theirs if row.group_number is not None}
    gone = theirs | {row for row in rows if (row.memory_id, row.group_number) in groups}
    for row in theirs:
        erasing.found |= {clean_id(row.person_id), *row.tracks}
        erasing.changed.add(row.memory_id)
    for row in gone:
        session.delete(row)
    keys = [item.key for item in items if item in gone]
    discard(session, *keys)
    erasing.removed["memory_images"] = len(keys)


def _shrink(session: Session, erasing: Erasing, old: EvaluationSet) -> bool:
    """A smaller set is another set: under its new id, no version has a score yet."""
    people, tracks = _without(erasing, old.people), [one for one in old.tracks if one not in erasing.tracks]
    if (people, tracks) == (old.people, old.tracks):
        return False
    session.add(
        EvaluationSet(
            domain_id=old.domain_id,
            upload_id=old.upload_id,
            key=old.key,  # read without them until the erase stage has rewritten it
            keep=old.keep,
            default_retention_days=old.default_retention_days,
            people=people,
            tracks=tracks,
            images=old.images,
            single_camera=old.single_camera,
            kind=old.kind,
        )
    )
    erasing.found |= erasing.tracks.intersection(old.tracks)
    erasing.changed.add(old.id)
    empty_row(session, old)
    return True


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


def _remove_examples(upload: Upload, track_keys: set[str]) -> None:
    """A report's example does not say which recording it is of."""
    if track_keys and upload.report and (examples := upload.report.get("examples")):
        erased = {f"{key.partition('/')[0]}/{key.rpartition('/')[2]}" for key in track_keys}
        kept = [one for one in examples if Track(one["camera"], one["track_id"]).key not in erased]
        upload.report = upload.report | {"examples": kept}
