"""Whom a photo may show, for the caller to confirm before an erasure. The photo is not kept."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from sqlalchemy import select

from reidloop_engine.data.image_set import read_pack
from reidloop_engine.index import track_vector
from reidloop_services.context import Context
from reidloop_services.domains.service import find_domain
from reidloop_services.domains.tables import Memory, MemoryItem
from reidloop_services.erased.people import erased_people
from reidloop_services.galleries.search import Filters, Searcher
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.models.service import require_live
from reidloop_services.models.serving import ModelServer, Photo
from reidloop_services.privacy.schemas import Candidate, Candidates
from reidloop_services.site_views.memory import memory_image_url
from reidloop_services.storage.store import MissingObjectError

IMAGES_PER_PERSON = 2  # from each pack: a whole one would take the API many minutes
BATCH = 16  # searches take their turn between batches


def in_gallery(searcher: Searcher, name: str, photos: Sequence[Photo], k: int) -> Candidates:
    found = searcher.search(name, photos, k, Filters())
    candidates = [Candidate(**match.model_dump()) for match in found.matches]
    return Candidates(model_version=found.model_version, threshold=found.threshold, candidates=candidates)


def in_domain(models: ModelServer, name: str, photos: Sequence[Photo], k: int) -> Candidates:
    """The people of its memories, its evaluation set and its retained training images."""
    with models.context.db.read() as session:
        domain, live = find_domain(session, name), require_live(session)
        own = select(MemoryItem).join(Memory).where(Memory.domain_id == domain.id)
        items = session.scalars(own.order_by(MemoryItem.id)).all()
        training = select(Artifact.key).join(Job).where(Job.domain_id == domain.id, Artifact.name == "train")
        packs = [*session.scalars(training), *(one.key for one in domain.evaluation_sets if one.key)]
        erased = erased_people(session, domain.id)
    query = track_vector(models.embed(live, photos))
    images = (one for one in _images(models.context, items, packs) if not erased.erasure_of(one[0]))
    best: dict[str, float] = {}
    while batch := list(islice(images, BATCH)):
        vectors = models.embed(live, [Photo("a stored image", content) for _, content in batch])
        for (person_id, _), score in zip(batch, (vectors @ query).clip(-1, 1).tolist(), strict=True):
            best[person_id] = max(score, best.get(person_id, -1))
    urls = {item.person_id: memory_image_url(name, item.id) for item in items}
    candidates = [
        Candidate(
            person_id=person_id,
            image_url=urls.get(person_id),
            score=score,
            is_match=live.threshold is not None and score >= live.threshold,
        )
        for person_id, score in sorted(best.items(), key=lambda entry: -entry[1])[:k]
    ]
    return Candidates(model_version=live.version, threshold=live.threshold, candidates=candidates)


def _images(context: Context, items: Sequence[MemoryItem], packs: list[str]) -> Iterator[tuple[str, bytes]]:
    for item in items:
        with suppress(MissingObjectError):  # deleted since it was listed
            yield item.person_id, context.store.get(item.key)
    for key in packs:
        with suppress(MissingObjectError), context.store.open(key) as file:
            pack = read_pack(file)
            for person_id, own in pack.by_person.items():
                by_camera = {pack.labels[index].camera: index for index in own}
                for index in islice(by_camera.values(), IMAGES_PER_PERSON):
                    yield person_id, pack.read(index)
