"""Who was erased, and the pictures that stand for a person.

A person is known by a digest, since an id may be a name.
"""

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import Track, clean_id
from reidloop_engine.errors import DataError
from reidloop_services.core.personal_data import Picture
from reidloop_services.erased.tables import Erasure
from reidloop_services.jobs.tables import Job

UNCUT_VIDEOS = "videos"  # in the place of a track, for all that are not yet cut from earlier uploads

IMAGES_PER_PERSON = 2  # from each archive or pack: all of them would take the API many minutes


def person_digest(owner_id: str, person_id: str) -> str:
    return _digest(owner_id, clean_id(person_id))


def track_name(upload_id: str, track: Track | None) -> str:
    return f"{upload_id}/{track.key}" if track else ""


def track_digest(owner_id: str, name: str) -> str:
    return hashlib.sha256(f"{owner_id}/{name}".encode()).hexdigest()


def digests_of(owner_id: str, person_id: str) -> list[str]:
    """Also those that earlier releases made, which kept no-break spaces and accents as they were typed."""
    clean = clean_id(person_id)
    spellings = [clean, person_id.strip(), clean.replace(" ", "\u00a0"), unicodedata.normalize("NFD", clean)]
    return [_digest(owner_id, spelling) for spelling in dict.fromkeys(spellings)]


def _digest(owner_id: str, spelling: str) -> str:
    return hashlib.sha256(f"{owner_id}:{spelling}".encode()).hexdigest()


@dataclass(frozen=True)
class Erased:
    """People and tracks that were erased from one domain or gallery."""

    owner_id: str
    erasure_ids: Mapping[str, int]  # by digest

    def erasure_of(self, person_id: str = "", track: str = "") -> int | None:
        digests = digests_of(self.owner_id, person_id) if person_id else []
        digests += [track_digest(self.owner_id, track)] if track else []
        return next(filter(None, map(self.erasure_ids.get, digests)), None)


def erased_people(session: Session, owner_id: str, since_job: int = 0) -> Erased:
    own = select(Erasure.person_digest, Erasure.id).join(Job).where(Erasure.owner_id == owner_id)
    rows = session.execute(own.where(Job.number > since_job).order_by(Erasure.id))
    return Erased(owner_id, {digest: erasure_id for digest, erasure_id in rows if digest})


def credit(session: Session, kind: str, counts: Mapping[int, int]) -> None:
    """Add to the tallies of these erasures. Whichever stage meets a person's images first removes them."""
    for erasure in session.scalars(select(Erasure).where(Erasure.id.in_(counts))):
        erasure.removed = erasure.removed | {kind: erasure.removed.get(kind, 0) + counts[erasure.id]}


# The images that stand for each person and each track, in the search for whom to erase.


def a_few_of_each(images: Iterable[Picture], read: Callable[[int], bytes]) -> Iterator[Picture]:
    """Takes every image without its content. An image with a person id stands for the person."""
    own: dict[tuple[str, str], list[tuple[int, Picture]]] = defaultdict(list)
    for index, image in enumerate(images):
        if image.person_id or image.track:
            named = image._replace(track="") if image.person_id else image
            own[named.person_id, named.track].append((index, named))
    for numbered in own.values():
        by_camera = {image.camera: (index, image) for index, image in numbered}
        in_one_camera = numbered[:: -(-len(numbered) // IMAGES_PER_PERSON)]
        for index, image in (
            [*by_camera.values()][:IMAGES_PER_PERSON] if len(by_camera) > 1 else in_one_camera
        ):
            with suppress(DataError):  # damaged inside its archive
                yield image._replace(content=read(index))
