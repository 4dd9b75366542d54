"""Whom a photo may show, for the caller to confirm before an erasure. The photo is not kept."""

import base64
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from reidloop_engine.data.images import decode, encode_jpeg
from reidloop_engine.errors import ImageError
from reidloop_engine.index import Vectors, track_vector
from reidloop_services.declaration import Picture
from reidloop_services.erased.people import erased_people
from reidloop_services.galleries.search import Filters, Searcher
from reidloop_services.models.photos import Photo
from reidloop_services.models.service import require_live
from reidloop_services.models.serving import ModelServer
from reidloop_services.privacy.features import features_of, find_place
from reidloop_services.privacy.schemas import Candidate, Candidates
from reidloop_services.site_views.memory import memory_image_url

BATCH = 16  # searches take their turn between batches
THUMBNAIL = (64, 128)


def in_gallery(searcher: Searcher, name: str, photos: Sequence[Photo], k: int) -> Candidates:
    found = searcher.search(name, photos, k + 1, Filters())
    ranked = [Candidate(**match.model_dump()) for match in found.matches]
    return Candidates.best(ranked, k, model_version=found.model_version, threshold=found.threshold)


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
    while batch := list(islice(pictures, BATCH)):
        for one, vector in embedded(batch):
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
                    is_match=live.threshold is not None and score >= live.threshold,
                )
        if len(best) > 2 * (k + 1):
            best = {(one.person_id or "", one.track or ""): one for one in _ranked(best.values())[: k + 1]}
    for candidate in best.values():
        candidate.image_url = urls.get(candidate.person_id or "")
    return Candidates.best(
        _ranked(best.values()), k, model_version=live.version, threshold=live.threshold, **unseen
    )


def _ranked(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda one: -one.score)


def _thumbnail(content: bytes) -> str:
    image = decode(content)
    image.thumbnail(THUMBNAIL)
    return f"data:image/jpeg;base64,{base64.b64encode(encode_jpeg(image)).decode()}"
