"""Listing and erasing what a site keeps after its updates: memories, evaluation sets, links and ids."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import Track, read_pack
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Json
from reidloop_services.core.objects import discard
from reidloop_services.core.personal_data import Erasing, Held, Kind, PersonalData, Picture, Place
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.erased.people import a_few_of_each
from reidloop_services.erased.personal_data import EXAMPLES, Mentions, examples_in, ids_in_report
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.sites.evaluation_sets import (
    deadline_of,
    expire_evaluation_sets,
    kept_sets,
    strip_evaluation_sets,
    succeed,
    track_names,
)
from reidloop_services.sites.service import remove_domain
from reidloop_services.sites.tables import (
    Domain,
    EvaluationSet,
    LearnedItem,
    Link,
    LinkAnswer,
    Memory,
    MemoryItem,
    MemorySource,
    StoredDiagnosis,
    Upload,
)

ERASURE = "The person is erased, or the site deleted"
MEMORY = Kind(
    "memory_images",
    "Each is made from one person's photographs or a group's colours, and replayed against forgetting",
    ERASURE,
)
GROUPS = Kind(
    "memory_groups", "Who is in each group that a memory of nobody was drawn from, to erase them", ERASURE
)
EVALUATION = Kind(
    "evaluation_images",
    "Real photographs with blurred heads, to score each version",
    "The person is erased, the site deleted, or the set's deadline passes",
)
DIAGNOSES = Kind(
    "diagnoses",
    "Each held-out person's score and vectors under a model, and its worst queries, to compare versions",
    "Anyone is erased from the evaluation set, or the set is replaced or deleted",
)
IDS = Kind("person_ids", "Who was trained on or held out, to keep the two apart in later footage", ERASURE)
TRACKS = Kind(
    "track_names", "Which tracks were held out, or make up a person of the memory, to erase them", ERASURE
)
SUSPECTS = Kind(
    "suspect_labels", "Paths and ids of training images that look mislabelled, to mend them", ERASURE
)
WEIGHTS = Kind(
    "trained_weights", "Networks, maps and style models that learned from images", "Never unlearned"
)
NOT_UNLEARNED = "Model versions that learned this site keep their weights: they are not unlearned."
EMPTIED = "A memory of this site is now empty. Later updates may forget the site until it sends new footage."
UNNAMED = "Tracks that have no person id may show the same person. Look for them by photo."

LINKS = Kind(
    "links",
    "Which tracks the model took for one person, with crops of some for an operator to review",
    "The upload is purged",
)
ANSWERS = Kind("link_answers", "Whether an operator took two tracks for one person", LINKS.until)


def memory_items(session: Session, domain_id: str) -> Sequence[MemoryItem]:
    """Of every memory of the site: live, superseded or unpublished."""
    own = select(MemoryItem).join(Memory).where(Memory.domain_id == domain_id)
    return session.scalars(own.order_by(MemoryItem.id)).all()


def memory_sources(session: Session, domain_id: str) -> Sequence[MemorySource]:
    return session.scalars(select(MemorySource).join(Memory).where(Memory.domain_id == domain_id)).all()


def remove_people(session: Session, erasing: Erasing) -> None:
    domain = session.get_one(Domain, erasing.place.id)
    _remove_memory_images(session, erasing)
    pairs = (pair for one in domain.evaluation_sets for pair in one.confirmed)
    erasing.tracks.update(*[pair for pair in pairs if not erasing.tracks.isdisjoint(pair)])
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
    erasing.found |= erasing.people.intersection(people)
    return [one for one in people if one not in erasing.people]


def _remove_memory_images(session: Session, erasing: Erasing) -> None:
    """A linked person goes whole, with every track that the model took for them. So does anyone's group."""

    def is_theirs(row: MemoryItem | MemorySource) -> bool:
        is_named = bool(row.person_id) and row.person_id in erasing.people
        return is_named or not erasing.tracks.isdisjoint(row.tracks)

    items, sources = memory_items(session, erasing.place.id), memory_sources(session, erasing.place.id)
    rows: list[MemoryItem | MemorySource] = [*items, *sources]
    erasing.tracks.update(*(row.tracks for row in rows if row.model_labelled and is_theirs(row)))
    theirs = {*filter(is_theirs, rows)}
    groups = {(row.memory_id, row.group_number) for row in theirs if row.group_number is not None}
    gone = theirs | {row for row in rows if (row.memory_id, row.group_number) in groups}
    for row in theirs:
        erasing.found |= {row.person_id, *row.tracks}
        erasing.changed.add(row.memory_id)
    for row in gone:
        session.delete(row)
    keys = [item.key for item in items if item in gone]
    discard(session, *keys)
    erasing.removed["memory_images"] = len(keys)


def _shrink(session: Session, erasing: Erasing, old: EvaluationSet) -> bool:
    """The pack is read without them until the erase stage has rewritten it."""
    people, tracks = _without(erasing, old.people), [one for one in old.tracks if one not in erasing.tracks]
    if (people, tracks) == (old.people, old.tracks):
        return False
    erasing.found |= erasing.tracks.intersection(old.tracks)
    erasing.changed.add(old.id)
    succeed(session, old, people=people, tracks=tracks)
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


class Sites(PersonalData):
    backed_up = (
        Domain,
        Upload,
        LearnedItem,
        EvaluationSet,
        StoredDiagnosis,
        Memory,
        MemoryItem,
        MemorySource,
    )
    left_out = (Upload.archive_key, StoredDiagnosis.vectors)  # raw footage, and what can be made again
    objects = (Upload.archive_key, EvaluationSet.key, Memory.style_key, MemoryItem.key)
    kinds = (MEMORY, GROUPS, EVALUATION, DIAGNOSES, IDS, TRACKS, SUSPECTS, WEIGHTS)
    expiries = (expire_evaluation_sets,)
    erased_from = ("domain",)

    def places(self, session: Session) -> Iterator[Place]:
        return (Place("domain", *row) for row in session.execute(select(Domain.id, Domain.name)))

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        names: dict[tuple[Kind, str | None], set[str]] = defaultdict(set)
        for site, key, tracks in session.execute(
            select(Memory.domain_id, MemoryItem.key, MemoryItem.tracks).join(Memory)
        ):
            names[TRACKS, site].update(tracks)
            yield Held(MEMORY, site, key)
        members = select(Memory.domain_id, MemorySource.person_id, MemorySource.tracks).join(Memory)
        for site, person, tracks in session.execute(members):
            names[GROUPS, site].add(person)
            names[TRACKS, site].update(tracks)
        for one in kept_sets(session):
            names[IDS, one.domain_id].update(one.people)
            names[TRACKS, one.domain_id].update(one.tracks)
            yield Held(EVALUATION, one.domain_id, one.key, deadline_of(one, settings), one.images)
        for site in session.scalars(select(EvaluationSet.domain_id).join(StoredDiagnosis)):
            yield Held(DIAGNOSES, site)
        for owner, people, review, report in session.execute(
            select(Upload.domain_id, Upload.train_people, Upload.label_review, Upload.report)
        ):
            names[IDS, owner].update(people)
            yield Held(EXAMPLES, owner, amount=len(examples_in(report)))
            yield Held(SUSPECTS, owner, amount=len(review["suspects"]) if review else 0)
        yield from (Held(kind, site, amount=len(own)) for (kind, site), own in names.items())
        yield from (
            Held(WEIGHTS, site, key)
            for site, key in session.execute(select(Memory.domain_id, Memory.style_key))
            if key
        )

    def known_ids(self, session: Session, place: Place) -> set[str]:
        domain = session.get_one(Domain, place.id)
        return set[str]().union(
            *([item.person_id, *item.tracks] for item in memory_items(session, domain.id)),
            *([one.person_id, *one.tracks] for one in memory_sources(session, domain.id)),
            *([*one.train_people, *ids_in_report(one.report)] for one in domain.uploads),
            *([*one.people, *one.tracks] for one in domain.evaluation_sets),
        )

    def pictures(self, context: Context, place: Place, unseen: Counter[str]) -> Iterator[Picture]:
        with context.db.read() as session:
            items = memory_items(session, place.id)
            sets = session.scalars(select(EvaluationSet).filter_by(domain_id=place.id)).all()
            unseen["people_in_groups"] += len({one.person_id for one in memory_sources(session, place.id)})
        for item in (one for one in items if one.person_id):
            with suppress(MissingObjectError):  # deleted since it was listed
                yield Picture(
                    item.person_id, "", "", context.store.get(item.key), item.id, item.model_labelled
                )
        for found in (one for one in sets if one.key):
            with suppress(MissingObjectError), context.store.open(str(found.key)) as file:
                pack = read_pack(file)
                named = zip(pack.labels, track_names(pack, found), strict=True)
                yield from a_few_of_each(
                    (Picture(one.person_id, track, one.camera) for one, track in named), pack.read
                )

    def erase(self, session: Session, erasing: Erasing) -> None:
        remove_people(session, erasing)
        is_empty = ~exists().where(MemoryItem.memory_id == Memory.id)
        if session.scalar(select(exists().where(Memory.id.in_(erasing.changed), is_empty))):
            erasing.notes.append(EMPTIED)
        erasing.notes.append(NOT_UNLEARNED)
        reports = [upload.report or {} for upload in session.get_one(Domain, erasing.place.id).uploads]
        if not erasing.tracks and any(report.get("tracks") for report in reports):
            erasing.notes.append(UNNAMED)

    def rewrite(self, attempt: Attempt, place_id: str, erasure_id: int) -> None:
        strip_evaluation_sets(attempt, place_id)

    def delete(self, session: Session, erasing: Erasing) -> None:
        domain, own = session.get_one(Domain, erasing.place.id), Memory.domain_id == erasing.place.id
        erasing.removed.update(
            memory_images=len(memory_items(session, domain.id)),
            evaluation_images=domain.evaluation_images,
            uploads=sum(1 for upload in domain.uploads if upload.archive_key),
        )
        erasing.changed.update(session.scalars(select(Memory.id).where(own)))
        erasing.changed.update(upload.id for upload in domain.uploads)  # another site's update may use one
        erasing.notes.append(NOT_UNLEARNED)
        remove_domain(session, domain)

    def for_backup(self, table: str, row: Json) -> Json:
        is_unkept = table == EvaluationSet.__tablename__ and not row["keep"]  # it is purged with its upload
        return row | {"key": None} if is_unkept else row


class TrackLinks(PersonalData):
    left_out = (Link, LinkAnswer)  # they are about raw footage
    kinds = (LINKS, ANSWERS)
    erased_from = ("domain",)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        artifacts = select(Artifact, Upload).select_from(Artifact).join(Job).join(Upload)
        for artifact, upload in session.execute(artifacts.where(Artifact.name.startswith("link"))):
            proposals = int(artifact.name != "links")
            yield Held(LINKS, upload.domain_id, artifact.key, upload.retained_until, proposals)
        answered = select(Upload.domain_id, Upload.retained_until).join(LinkAnswer)
        for domain_id, deadline in session.execute(answered):
            yield Held(ANSWERS, domain_id, deadline=deadline)

    def erase(self, session: Session, erasing: Erasing) -> None:
        """The links go later, with all that the upload's training made."""
        for answer in session.scalars(
            select(LinkAnswer).join(Upload).where(Upload.domain_id == erasing.place.id)
        ).all():
            if {
                f"{answer.upload_id}/{key}" for key in (answer.first_track, answer.second_track)
            } & erasing.tracks:
                session.delete(answer)
                erasing.removed["link_answers"] += 1
