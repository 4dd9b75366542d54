"""An update's unpack stage. It unpacks an archive as an import's does, or makes one of a gallery's crops."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from itertools import product

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import Track
from reidloop_engine.data.images import media_type
from reidloop_engine.data.listing import Report, Row
from reidloop_engine.data.manifest import write_manifest
from reidloop_engine.errors import DataError
from reidloop_engine.video.cutting import MANIFEST
from reidloop_services.core.db.base import insert_rows, now
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.erased.people import erased_people, track_name
from reidloop_services.galleries.tables import GalleryItem
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.people.tables import Person, Separation
from reidloop_services.people.tracks import LONGEST_PAUSE, read_tracks
from reidloop_services.people.tracks import Track as Item
from reidloop_services.sites.tables import Domain, LearnedItem, LinkAnswer, Upload
from reidloop_services.updates.job import UPDATE, GallerySource
from reidloop_services.updates.joint import VIDEO_GOES_ALONE
from reidloop_services.updates.stages.ingest import refuse
from reidloop_services.uploads.archives import new_zip
from reidloop_services.uploads.unpack import unpack

BATCH = 64  # items whose crops are fetched at once
TICK = timedelta(milliseconds=1)  # what stands for a frame, where items have times
PAIRED_TRACKS = 8  # each track is bound to so many, so that a correction outlasts any that are held out


def run_unpack(attempt: Attempt) -> None:
    request = UPDATE.request_of(attempt.job)
    try:
        if request.from_gallery:
            _copy_gallery(attempt, request.from_gallery)
        unpack(attempt, VIDEO_GOES_ALONE if request.shares_an_update else None)
    except DataError as error:
        refuse(attempt, Report(errors=[str(error)]))


def _copy_gallery(attempt: Attempt, source: GallerySource) -> None:
    """An erasure from the gallery or the site restarts the stage, so nobody who is erased gets copied."""
    with attempt.db.read() as session:
        upload = session.get_one(Upload, attempt.job.upload_id)
        if upload.archive_key:
            return
        items = _items_to_learn(session, source, session.get_one(Domain, upload.domain_id))
        image_keys = dict(
            session.execute(select(GalleryItem.id, GalleryItem.image_key).where(*source.items)).all()
        )
        is_corrected = Person.gallery_id == source.id, Person.edited
        corrected = set(session.scalars(select(Person.id).where(*is_corrected)))
        separated = select(Separation.person, Separation.other).join(Person, Person.id == Separation.person)
        apart = [
            (one, other) for one, other in session.execute(separated.where(*is_corrected)) if one < other
        ]
    tracks, key = _as_tracks(items, corrected), attempt.key(upload.folder, "archive")
    copied, rows = [], []
    with new_zip(attempt.store, key) as archive:
        for item, crops in _with_crops(attempt, items, image_keys):
            copied.append(item)
            track = tracks[item.item_id]
            for number, crop in enumerate(crops):
                path = f"items/{item.item_id}/{number}.{media_type(crop).partition('/')[2]}"
                archive.writestr(path, crop)
                rows.append(Row(path, item.person_id or "", track.camera, track=track))
        if not rows:
            raise DataError(
                f"The gallery {source.name!r} has no item left to learn from. They have been deleted, or "
                "the site has erased them or holds them out for its scores."
            )
        archive.writestr(MANIFEST, write_manifest(rows))
    own = {"upload_id": upload.id}
    learned = [
        own
        | {"item_id": item.item_id, "gallery_id": source.id, "person_id": item.person_id}
        | {"track": track_name(upload.id, tracks[item.item_id])}
        for item in copied
    ]
    answers = [
        own | {"first_track": first, "second_track": second, "answer": answer}
        for first, second, answer in _corrections(copied, tracks, corrected, apart)
    ]
    with attempt.write() as (session, stage):
        upload = session.get_one(Upload, upload.id)
        upload.archive_key, upload.sent_layout = key, "manifest"
        insert_rows(session, LearnedItem, learned)
        if answers:
            insert_rows(session, LinkAnswer, answers)
        stage.details = stage.details | {"gallery": source.name, "items": len(copied)}


def _items_to_learn(session: Session, source: GallerySource, site: Domain) -> list[Item]:
    """Leaves out those that came with an earlier upload, and that the site has erased or is scored on."""
    erased, tested = (
        erased_people(session, site.id),
        {name for one in site.evaluation_sets for name in one.tracks},
    )
    earlier = select(LearnedItem.item_id, LearnedItem.track).join(Upload).where(Upload.domain_id == site.id)
    barred = {
        item for item, name in session.execute(earlier) if name in tested or erased.erasure_of(track=name)
    }
    return [
        item
        for item in read_tracks(session, *source.items)
        if item.item_id not in barred and not erased.erasure_of(item.person_id or "")
    ]


def _with_crops(
    attempt: Attempt, items: Sequence[Item], image_keys: Mapping[int, str | None]
) -> Iterator[tuple[Item, list[bytes]]]:
    from reidloop_services.galleries.embedding import (
        read_images,  # it loads torch, which an archive does without
    )

    def read(item: Item) -> list[bytes]:
        with suppress(MissingObjectError):  # it has just expired
            return read_images(attempt.store, str(image_keys[item.item_id]))
        return []

    with ThreadPoolExecutor(8) as pool:
        for start in range(0, len(items), BATCH):
            attempt.progress(start / len(items))
            batch = items[start : start + BATCH]
            yield from (
                (item, crops) for item, crops in zip(batch, pool.map(read, batch), strict=True) if crops
            )


# What the gallery knows of its items, in the form that binds the linking.


def _as_tracks(items: Sequence[Item], corrected: Collection[int]) -> dict[int, Track]:
    """Gives each item's track, by its id. Items that follow one another under one track id share theirs."""
    alike = defaultdict(list)
    for item in sorted(items, key=lambda item: item.seen_at):
        has_a_place = item.track_id and (item.captured_at or item.frames)
        person = item.person_id, item.person if item.person in corrected else None
        alike[item.camera, item.recording, item.track_id if has_a_place else item.item_id, person].append(
            item
        )
    runs: list[list[Item]] = []
    for first, *later in alike.values():
        runs.append([first])
        for item in later:
            if item.seen_at - runs[-1][-1].seen_until > LONGEST_PAUSE:
                runs.append([])
            runs[-1].append(item)
    start, recordings = min((item.seen_at for item in items), default=now()), dict[object, int]()
    tracks: dict[int, Track] = {}
    for run in runs:
        first, ended = run[0], max(item.seen_until for item in run)
        track = Track(first.camera or "", str(first.item_id))
        if first.camera and first.captured_at and ended - first.seen_at >= TICK:
            # One track may begin in the very moment in which another of that person ends.
            track = track._replace(
                first_frame=(first.seen_at - start) // TICK, last_frame=(ended - start) // TICK - 1
            )
        elif frames := [frame for item in run for frame in item.frames or ()]:
            number = recordings.setdefault(first.recording, len(recordings) + 1)
            track = track._replace(
                recording=f"recording-{number}", first_frame=min(frames), last_frame=max(frames)
            )
        tracks |= {item.item_id: track for item in run}
    return tracks


def _corrections(
    items: Sequence[Item],
    tracks: Mapping[int, Track],
    corrected: Collection[int],
    apart: Sequence[tuple[int, int]],
) -> Iterator[tuple[str, str, str]]:
    """Gives an operator's merges and splits as answers about pairs of tracks."""
    keys: dict[int, dict[str, None]] = defaultdict(dict)
    for item in items:
        if item.person is not None and item.person in corrected:
            keys[item.person][tracks[item.item_id].key] = None
    for own in map(list, keys.values()):
        for place, key in enumerate(own):
            yield from ((earlier, key, "same") for earlier in own[max(0, place - PAIRED_TRACKS) : place])
    for people in apart:
        ours, theirs = ([*keys[person]][:PAIRED_TRACKS] for person in people)
        yield from ((one, other, "different") for one, other in product(ours, theirs))
