"""Whom a photo may show, for the caller to confirm before an erasure. The photo is not kept."""

import base64
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
from sqlalchemy.orm import Session

from reidloop_engine.data.images import decode, encode_jpeg
from reidloop_engine.errors import ImageError
from reidloop_engine.search import Vectors, track_vector
from reidloop_engine.search.profile import COMPARED
from reidloop_engine.search.ranking import Ranking
from reidloop_services.core.personal_data import Picture
from reidloop_services.erased.people import erased_people
from reidloop_services.galleries.search import Filters, Searcher
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.thresholds import FOR_ERASURE, FOR_SEARCH, Unindexed, threshold_for
from reidloop_services.models.schemas import Photo
from reidloop_services.models.service import require_live
from reidloop_services.models.serving import ModelServer
from reidloop_services.people.service import people_of, same_person
from reidloop_services.privacy.registry import features_of, find_place
from reidloop_services.privacy.schemas import Candidate, Candidates
from reidloop_services.updates.views import memory_image_url

BATCH = 16  # searches take their turn between batches
THUMBNAIL = (64, 128)
ITEMS_OF_A_PERSON, ITEMS_OF_ALL = 100, 10_000  # that one answer lists, at most


def in_gallery(searcher: Searcher, name: str, photos: Sequence[Photo], k: int) -> Candidates:
    """Its nearest items or, where it groups them, the items of its `k` nearest people."""
    with searcher.db.read() as session:
        by_person = Ranking(group_by_person=find_gallery(session, name).group_people)
    found = searcher.search(name, photos, k + 1, Filters(), by_person, people_of=people_of)
    lenient = min(searcher.search(name, photos, 1, Filters(), rates=FOR_ERASURE).threshold, found.threshold)
    ranked = [Candidate(**match.model_dump(), may_match=match.score >= lenient) for match in found.matches]
    offered = Candidates.best(ranked, k, model_version=found.model_version, threshold=found.threshold)
    if by_person.group_by_person:
        each = max(1, min(ITEMS_OF_A_PERSON, ITEMS_OF_ALL // max(1, len(offered.candidates))))
        with searcher.db.read() as session:
            offered.candidates = [one for best in offered.candidates for one in _whole(session, best, each)]
    return offered


def in_domain(
    models: ModelServer, name: str, photos: Sequence[Photo], k: int, with_pictures: bool = False
) -> Candidates:
    """Its people, given or linked, and its tracks that have no person id."""
    with models.context.db.read() as session:
        place, live = find_place(session, name), require_live(session)
        erased = erased_people(session, place.id)
    query, unseen = track_vector(models.embed(live, photos)), Counter[str]()
    stored = (
        one for feature in features_of("domain") for one in feature.pictures(models.context, place, unseen)
    )
    # Packs and archives may lag behind an erasure. A memory never does, and a linked id can come back.
    pictures = (
        one for one in stored if one.memory_item_id or not erased.erasure_of(one.person_id, one.track)
    )

    def embedded(batch: Sequence[Picture]) -> Iterator[tuple[Picture, Vectors]]:
        try:
            yield from zip(batch, models.embed(live, [Photo("", one.content) for one in batch]), strict=True)
        except ImageError:  # an archive also holds what ingest rejects
            for one in batch:
                with suppress(ImageError):
                    yield one, models.embed(live, [Photo("", one.content)])[0]

    best: dict[tuple[str, str], Candidate] = {}
    urls: dict[str, str] = {}
    sample: dict[tuple[str, str], Vectors] = {}
    compared = 0
    while batch := list(islice(pictures, BATCH)):
        for one, vector in embedded(batch):
            compared += 1
            if len(sample) < COMPARED:
                sample[one.person_id, one.track] = vector
            if one.memory_item_id:
                urls[one.person_id] = memory_image_url(name, one.memory_item_id)
            score, rival = float((vector @ query).clip(-1, 1)), best.get((one.person_id, one.track))
            if rival is None or score > rival.score:
                best[one.person_id, one.track] = Candidate(
                    person_id=one.person_id or None,
                    track=one.track or None,
                    camera=one.camera if one.track else None,
                    model_labelled=one.model_labelled,
                    picture=_thumbnail(one.content) if with_pictures else None,
                    score=score,
                    is_match=False,
                    may_match=False,
                )
        if len(best) > 2 * (k + 1):
            best = {(one.person_id or "", one.track or ""): one for one in _ranked(best.values())[: k + 1]}
    among = Unindexed(np.array([*sample.values()]).reshape(-1, len(query)), compared)
    threshold = threshold_for(live, FOR_SEARCH, among).threshold
    lenient = min(threshold_for(live, FOR_ERASURE).threshold, threshold)
    for candidate in best.values():
        candidate.is_match, candidate.may_match = candidate.score >= threshold, candidate.score >= lenient
        candidate.image_url = urls.get(candidate.person_id or "")
    return Candidates.best(
        _ranked(best.values()), k, model_version=live.version, threshold=threshold, **unseen
    )


def _whole(session: Session, nearest: Candidate, limit: int) -> list[Candidate]:
    """Lists an item, and then others of its grouped person, up to the limit."""
    if (found := same_person(session, nearest.item_id, limit - 1)) is None:
        return [nearest]
    # The first stands for the whole person, so it shows whose id an erasure of them would take.
    whole = {"person_id": found.person_id, "grouped_person": found.person, "grouped_items": found.items}
    person = nearest.model_copy(update=whole)
    return [person, *(person.model_copy(update=labels) for labels in found.others)]


def _ranked(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda one: -one.score)


def _thumbnail(content: bytes) -> str:
    image = decode(content)
    image.thumbnail(THUMBNAIL)
    return f"data:image/jpeg;base64,{base64.b64encode(encode_jpeg(image)).decode()}"
