"""Whom a photo may show, for the caller to confirm before an erasure. The photo is not kept."""

from collections.abc import Sequence
from itertools import islice

from reidloop_engine.index import track_vector
from reidloop_services.erased.people import erased_people
from reidloop_services.galleries.search import Filters, Searcher
from reidloop_services.models.service import require_live
from reidloop_services.models.serving import ModelServer, Photo
from reidloop_services.privacy.features import features_of, find_place
from reidloop_services.privacy.schemas import Candidate, Candidates
from reidloop_services.site_views.memory import memory_image_url

BATCH = 16  # searches take their turn between batches


def in_gallery(searcher: Searcher, name: str, photos: Sequence[Photo], k: int) -> Candidates:
    found = searcher.search(name, photos, k, Filters())
    candidates = [Candidate(**match.model_dump()) for match in found.matches]
    return Candidates(model_version=found.model_version, threshold=found.threshold, candidates=candidates)


def in_domain(models: ModelServer, name: str, photos: Sequence[Photo], k: int) -> Candidates:
    with models.context.db.read() as session:
        place, live = find_place(session, name), require_live(session)
        erased = erased_people(session, place.id)
    query = track_vector(models.embed(live, photos))
    stored = (one for feature in features_of("domain") for one in feature.pictures(models.context, place))
    pictures = (one for one in stored if not erased.erasure_of(one.person_id))
    best: dict[str, float] = {}
    urls: dict[str, str] = {}
    while batch := list(islice(pictures, BATCH)):
        vectors = models.embed(live, [Photo("a stored image", one.content) for one in batch])
        for one, score in zip(batch, (vectors @ query).clip(-1, 1).tolist(), strict=True):
            best[one.person_id] = max(score, best.get(one.person_id, -1))
            if one.memory_item_id:
                urls[one.person_id] = memory_image_url(name, one.memory_item_id)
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
