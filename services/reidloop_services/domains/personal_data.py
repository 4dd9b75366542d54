"""What a site keeps after its updates: memories, evaluation sets and ids."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import read_pack
from reidloop_services.context import Context
from reidloop_services.db.base import Json
from reidloop_services.declaration import Erasing, Held, Kind, PersonalData, Picture, Place
from reidloop_services.domains.deadlines import deadline_of, expire_evaluation_sets, kept_sets
from reidloop_services.domains.erasure import memory_items, memory_sources, remove_people
from reidloop_services.domains.evaluation_packs import strip_evaluation_sets
from reidloop_services.domains.evaluation_sets import track_names
from reidloop_services.domains.service import remove_domain
from reidloop_services.domains.tables import (
    Domain,
    EvaluationSet,
    Memory,
    MemoryItem,
    MemorySource,
    StoredDiagnosis,
    Upload,
)
from reidloop_services.erased.mentions import examples_in, ids_in_report
from reidloop_services.erased.personal_data import EXAMPLES
from reidloop_services.erased.pictures import a_few_of_each
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.settings import Settings
from reidloop_services.storage.store import MissingObjectError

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
    "Each held-out person's score under a model, and which queries went worst, to compare and explain scores",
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


class Sites(PersonalData):
    backed_up = (Domain, Upload, EvaluationSet, StoredDiagnosis, Memory, MemoryItem, MemorySource)
    left_out = (Upload.archive_key,)  # raw footage
    objects = (Upload.archive_key, EvaluationSet.key, Memory.style_key, MemoryItem.key)
    kinds = (MEMORY, GROUPS, EVALUATION, DIAGNOSES, IDS, TRACKS, SUSPECTS, WEIGHTS)
    expiries = (expire_evaluation_sets,)
    erased_from = ("domain",)

    def places(self, session: Session) -> Iterator[Place]:
        return (Place("domain", *row) for row in session.execute(select(Domain.id, Domain.name)))

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        names: dict[tuple[Kind, str], set[str]] = defaultdict(set)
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
        for site, people, review, report in session.execute(
            select(Upload.domain_id, Upload.train_people, Upload.label_review, Upload.report)
        ):
            names[IDS, site].update(people)
            yield Held(EXAMPLES, site, amount=len(examples_in(report)))
            yield Held(SUSPECTS, site, amount=len(review["suspects"]) if review else 0)
        yield from (Held(kind, site, amount=len(own)) for (kind, site), own in names.items())
        yield from (
            Held(WEIGHTS, *row) for row in session.execute(select(Memory.domain_id, Memory.style_key))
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
