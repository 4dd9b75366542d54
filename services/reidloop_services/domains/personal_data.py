"""What a site keeps after its updates: memories, evaluation sets and ids."""

from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.db.base import Json
from reidloop_services.declaration import Erasing, Held, Kind, PersonalData, Picture, Place
from reidloop_services.domains.erasure import listed_people, remove_people
from reidloop_services.domains.evaluation_packs import strip_evaluation_sets
from reidloop_services.domains.service import remove_domain
from reidloop_services.domains.tables import Domain, EvaluationSet, Memory, MemoryItem, Upload
from reidloop_services.erased.mentions import ids_in_report
from reidloop_services.erased.pictures import pictures_in_pack
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.settings import Settings
from reidloop_services.storage.store import MissingObjectError

ERASURE = "The person is erased, or the site deleted"
MEMORY = Kind(
    "memory_images", "Each is made from one person's photographs, and replayed against forgetting", ERASURE
)
EVALUATION = Kind("evaluation_images", "Real photographs with blurred heads, to score each version", ERASURE)
IDS = Kind("person_ids", "Who was trained on or held out, to keep the two apart in later footage", ERASURE)
SUSPECTS = Kind(
    "suspect_labels", "Paths and ids of training images that look mislabelled, to mend them", ERASURE
)
WEIGHTS = Kind(
    "trained_weights", "Networks, maps and style models that learned from images", "Never unlearned"
)
NOT_UNLEARNED = "Model versions that learned this site keep their weights: they are not unlearned."


class Sites(PersonalData):
    backed_up = (Domain, Upload, EvaluationSet, Memory, MemoryItem)
    left_out = (Upload.archive_key,)  # raw footage
    objects = (Upload.archive_key, EvaluationSet.key, Memory.style_key, MemoryItem.key)
    kinds = (MEMORY, EVALUATION, IDS, SUSPECTS, WEIGHTS)
    erased_from = ("domain",)

    def places(self, session: Session) -> Iterator[Place]:
        return (Place("domain", *row) for row in session.execute(select(Domain.id, Domain.name)))

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        yield from (
            Held(MEMORY, *row)
            for row in session.execute(select(Memory.domain_id, MemoryItem.key).join(Memory))
        )
        yield from (
            Held(WEIGHTS, *row) for row in session.execute(select(Memory.domain_id, Memory.style_key))
        )
        for domain in session.scalars(select(Domain)).all():
            sets = [one for one in domain.evaluation_sets if one.key]
            yield from (Held(EVALUATION, domain.id, one.key, amount=one.images) for one in sets)
            lists = [*(upload.train_people for upload in domain.uploads), *(one.people for one in sets)]
            yield Held(IDS, domain.id, amount=len(set().union(*lists)))
            reviews = [upload.label_review for upload in domain.uploads if upload.label_review]
            yield Held(SUSPECTS, domain.id, amount=sum(len(review["suspects"]) for review in reviews))

    def known_ids(self, session: Session, place: Place) -> set[str]:
        domain = session.get_one(Domain, place.id)
        return listed_people(session, domain).union(*(ids_in_report(one.report) for one in domain.uploads))

    def pictures(self, context: Context, place: Place) -> Iterator[Picture]:
        with context.db.read() as session:
            own = select(MemoryItem).join(Memory).where(Memory.domain_id == place.id)
            items = session.scalars(own.order_by(MemoryItem.id)).all()
            packs = session.scalars(select(EvaluationSet.key).filter_by(domain_id=place.id)).all()
        for item in items:
            with suppress(MissingObjectError):  # deleted since it was listed
                yield Picture(item.person_id, context.store.get(item.key), item.id)
        for key in filter(None, packs):
            yield from pictures_in_pack(context.store, key)

    def erase(self, session: Session, erasing: Erasing) -> None:
        remove_people(session, erasing)
        erasing.notes.append(NOT_UNLEARNED)

    def rewrite(self, attempt: Attempt, place_id: str, erasure_id: int) -> None:
        strip_evaluation_sets(attempt, place_id)

    def delete(self, session: Session, erasing: Erasing) -> None:
        domain, own = session.get_one(Domain, erasing.place.id), Memory.domain_id == erasing.place.id
        erasing.removed.update(
            memory_images=len(session.scalars(select(MemoryItem.id).join(Memory).where(own)).all()),
            evaluation_images=domain.evaluation_images,
            uploads=sum(1 for upload in domain.uploads if upload.archive_key),
        )
        erasing.changed.update(session.scalars(select(Memory.id).where(own)))
        erasing.notes.append(NOT_UNLEARNED)
        remove_domain(session, domain)

    def for_backup(self, table: str, row: Json) -> Json:
        is_unkept = table == EvaluationSet.__tablename__ and not row["keep"]  # it is purged with its upload
        return row | {"key": None} if is_unkept else row
