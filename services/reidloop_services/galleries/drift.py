"""Watching each gallery's cameras for drift, and noting which of them an update has learned.

Every check reads the gallery's own vectors. Only its verdict is stored, so an erasure or an expiry leaves no
statistic of anyone behind.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from itertools import islice
from math import inf
from time import monotonic
from typing import NamedTuple

from sqlalchemy import ColumnElement, case, delete, exists, func, select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.linking.site import spread
from reidloop_engine.search import Vectors
from reidloop_engine.search.drift import (
    BASELINE,
    DRIFTED,
    FEWEST,
    MAP_ERROR,
    SETTLED,
    WINDOW,
    Baseline,
    Seen,
    measure_drift,
    shift_between,
    varied,
)
from reidloop_services.core.context import Context
from reidloop_services.core.errors import ConflictError
from reidloop_services.galleries.schemas import CameraList, CameraView
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import (
    NO_JOB,
    CameraWatch,
    Gallery,
    GalleryItem,
    GalleryVector,
    LearnedCameras,
)
from reidloop_services.galleries.versions import read_vectors
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.models.maps import Maps, routes_to
from reidloop_services.models.service import live_number
from reidloop_services.models.tables import STARTER, Version
from reidloop_services.webhooks.tables import announce_drift

MOST_CAMERAS = 1000  # of a gallery, the busiest first
MOST_READ, LATEST_READ = 20_000, 1000  # of a camera's items, to choose its baseline and its window
REPLY_SECONDS = 3  # for checking what came since the worker last did
NEWS = WINDOW // 10  # Fewer new items hardly move a camera's drift, so a reply leaves them to the worker.
FEWEST_CROPS, MOST_CROPS = 20, 150  # of an upload's camera, to compare it with a gallery's


class Lineage(NamedTuple):
    """The live version and those before it, without the starter, which learned no camera."""

    made_at: dict[str, datetime]  # by job, oldest first
    cameras: dict[str, list[str]]  # by job, where they are known

    @classmethod
    def of_live(cls, session: Session) -> "Lineage":
        columns = Version.version, Version.parent, Version.job_id, Version.created_at
        rows = session.execute(
            select(*columns, Version.live, Version.went_live_at).order_by(Version.version.desc())
        )
        made_at, wanted = dict[str, datetime](), None
        for number, parent, job_id, created_at, is_live, went_live_at in rows:
            # A model that was brought has no parent, and takes over from the one that was live before it.
            if is_live or number == wanted or (made_at and wanted is None and went_live_at):
                if number == STARTER:
                    break
                made_at, wanted = {job_id: created_at} | made_at, parent
        learned = session.scalars(select(LearnedCameras).where(LearnedCameras.job_id.in_(made_at)))
        return cls(made_at, {one.job_id: one.cameras for one in learned if "" not in one.cameras})

    def watches(self, session: Session, *conditions: ColumnElement[bool]) -> list[CameraWatch]:
        """Return each camera's watch in force, which is the latest update's, apart from the session."""
        turns = {job_id: turn for turn, job_id in enumerate([NO_JOB, *self.made_at])}
        rows = session.scalars(select(CameraWatch).where(CameraWatch.job_id.in_(turns), *conditions)).all()
        for one in rows:
            session.expunge(one)
        in_turn = sorted(rows, key=lambda one: (one.gallery_id, one.camera, turns[one.job_id]))
        return [*{(one.gallery_id, one.camera): one for one in in_turn}.values()]

    def is_new(self, watch: CameraWatch, all_watches: Sequence[CameraWatch]) -> bool:
        """Whether it came after a version that knew other cameras of the gallery, and none has learned it."""
        if watch.job_id != NO_JOB or any(watch.camera in own for own in self.cameras.values()):
            return False
        earlier = {job_id: moment for job_id, moment in self.made_at.items() if moment < watch.first_seen_at}
        names = {name for job_id in earlier for name in self.cameras.get(job_id, ())}
        if earlier.keys() <= self.cameras.keys() and any(one.camera in names for one in all_watches):
            return True
        # An upload may call the cameras something else, so it also counts that others were there by then.
        return any(one.first_seen_at < moment for one in all_watches for moment in earlier.values())

    @property
    def last_unnoted(self) -> datetime | None:
        """When the latest version was made whose cameras are unknown, as an earlier release's are."""
        return max((at for job_id, at in self.made_at.items() if job_id not in self.cameras), default=None)


class Comparison(NamedTuple):
    drift: float
    baseline: Baseline
    window: Sequence[Seen]


@dataclass(frozen=True)
class Camera:
    """One camera of a gallery, as a transaction sees it."""

    session: Session
    maps: Maps
    gallery: Gallery
    name: str
    items: int
    last_item_id: int

    def first_watch(self, learned_until: datetime | None) -> CameraWatch:
        """What it sent until that time is taken as learned."""
        (first,) = self._read(newest_first=False, most=1)
        baseline_item_id = None
        if learned_until and first.enrolled_at < learned_until:
            (last,) = self._read(GalleryItem.created_at < learned_until, newest_first=True, most=1)
            baseline_item_id = last.id
        return CameraWatch(
            gallery_id=self.gallery.id,
            camera=self.name,
            job_id=NO_JOB,
            first_seen_at=first.enrolled_at,
            baseline_item_id=baseline_item_id,
            checked_item_id=0,
        )

    @cached_property
    def maker(self) -> int:
        """The version that made its latest vector. Its items are compared as that version sees them."""
        assert self.gallery.version is not None, "the gallery has items"
        routes = routes_to(self.session, self.gallery.version)
        own = select(GalleryVector.version).where(GalleryVector.item_id == self.last_item_id)
        return min(
            self.session.scalars(own.where(GalleryVector.version.in_(routes))),
            key=lambda one: len(routes[one]),
        )

    @property
    def _unmapped(self) -> ColumnElement[bool]:
        return exists().where(GalleryVector.item_id == GalleryItem.id, GalleryVector.version == self.maker)

    def has_news(self, watch: CameraWatch, least: int) -> bool:
        """Whether so many items came since the last check. One is enough while its drift is unknown."""
        if watch.checked_item_id >= self.last_item_id:
            return False
        new = self._read(GalleryItem.id > watch.checked_item_id, newest_first=True, most=least)
        return watch.drift is None or len([*new]) == least

    def check(self, watch: CameraWatch) -> None:
        """Bring the watch up to date. Where too little can be compared, its verdict stays."""
        baselines = self._baselines(watch)
        watch.checked_item_id = self.last_item_id
        found = [self._compare(watch, baseline) for baseline in baselines]
        if watch.reason != "changed" and self._count_maps(baselines[0].items[:BASELINE]):
            # Each map blurs the comparison, so the first items that need none are a baseline too.
            found.append(self._compare(watch, self._oldest(self._unmapped)))
        if (worst := max(filter(None, found), key=lambda one: one.drift, default=None)) is None:
            return
        watch.drift = round(worst.drift, 3)
        if watch.reason is None and worst.drift >= DRIFTED:
            # Only this baseline and these hours can show later that the camera is as it was.
            watch.reason, watch.baseline_item_id = "changed", worst.baseline.last_id
            watch.hours = sorted({one.time.hour for one in worst.window}) if worst.baseline.is_timed else None
            times = [one.captured_at for one in worst.window if one.captured_at]
            watch.since = min(times).replace(minute=0, second=0, microsecond=0) if times else None
        elif watch.reason == "changed" and worst.drift < SETTLED:
            watch.reason = watch.hours = watch.since = None

    def latest(self, *conditions: ColumnElement[bool]) -> list[Seen]:
        return [*self._read(self._unmapped, *conditions, newest_first=True, most=LATEST_READ)]

    def vectors(self, items: Sequence[Seen]) -> Vectors:
        chosen = GalleryItem.id.in_([one.id for one in items])
        return read_vectors(self.maps, self.session, self.maker, [chosen]).vectors

    def _baselines(self, watch: CameraWatch) -> list[Baseline]:
        chosen = None
        if watch.baseline_item_id is not None:
            with closing(self._read(GalleryItem.id <= watch.baseline_item_id, newest_first=True)) as items:
                chosen = Baseline.last_of(items)
            if watch.reason == "changed":
                return [chosen._replace(is_timed=chosen.is_timed and watch.hours is not None)]
            if chosen.is_whole:
                return [chosen]
        oldest = self._oldest()
        if oldest.is_brief:
            first = chosen.items if chosen else oldest.items[:WINDOW]
            return [Baseline(first, is_timed=False, is_whole=False)]
        checked = self._read(GalleryItem.id <= watch.checked_item_id, newest_first=False, most=3 * BASELINE)
        if len([*checked]) < 3 * BASELINE:
            # The baseline has grown since the last check, and may have taken in the change, which hides it.
            smallest = self._oldest(most=WINDOW)
            if len(smallest.items) < len(oldest.items):
                return [oldest, smallest]
        return [oldest]

    def _oldest(self, *conditions: ColumnElement[bool], most: int = BASELINE) -> Baseline:
        with closing(self._read(*conditions, newest_first=False)) as items:
            return Baseline.first_of(items, most)

    def _compare(self, watch: CameraWatch, baseline: Baseline) -> Comparison | None:
        window = baseline.window(self.latest(GalleryItem.id > baseline.last_id), watch.hours)
        if len(window) < FEWEST:
            return None
        sample = baseline.sample(window)
        if (drift := measure_drift(self.vectors(sample), self.vectors(window))) is None:
            return None
        if watch.reason != "changed":  # The doubt must neither name a camera nor clear one.
            fitted_on_it = watch.job_id != NO_JOB
            drift -= MAP_ERROR * max(0, self._count_maps(sample) - fitted_on_it)
        return Comparison(max(0, drift), baseline, window)

    def _count_maps(self, items: Sequence[Seen]) -> int:
        """Return the most maps that one of their vectors goes through."""
        lengths = {version: len(route) for version, route in routes_to(self.session, self.maker).items()}
        shortest = (
            select(func.min(case(lengths, value=GalleryVector.version)))
            .where(GalleryVector.item_id.in_([one.id for one in items]), GalleryVector.version.in_(lengths))
            .group_by(GalleryVector.item_id)
        )
        return int(max(self.session.scalars(shortest), default=0))

    def _read(
        self, *conditions: ColumnElement[bool], newest_first: bool, most: int = MOST_READ
    ) -> Generator[Seen, None, None]:
        who = func.coalesce(GalleryItem.person_id, GalleryItem.track_id)
        query = (
            select(GalleryItem.id, who, GalleryItem.captured_at, GalleryItem.created_at)
            .where(GalleryItem.gallery_id == self.gallery.id, GalleryItem.camera == self.name, *conditions)
            .order_by(GalleryItem.id.desc() if newest_first else GalleryItem.id)
        )
        with self.session.execute(query.limit(most), execution_options={"yield_per": LATEST_READ}) as rows:
            yield from (Seen(*row) for row in rows)


class Checked(NamedTuple):
    camera: Camera
    watch: CameraWatch | None  # None for a camera with too few items
    is_unsaved: bool = False


def _check(
    session: Session, maps: Maps, gallery: Gallery, deadline: float = inf, news: int = 1
) -> list[Checked]:
    """Check the cameras that have new items. The watches belong to no session, so nothing is written."""
    counts = (
        select(GalleryItem.camera, func.count(), func.max(GalleryItem.id))
        .where(GalleryItem.gallery_id == gallery.id, GalleryItem.camera > "")
        .group_by(GalleryItem.camera)
        .order_by(func.count().desc(), GalleryItem.camera)
    )
    rows = session.execute(counts.limit(MOST_CAMERAS))
    cameras = [Camera(session, maps, gallery, str(name), items, last_id) for name, items, last_id in rows]
    lineage = Lineage.of_live(session)
    watches = {one.camera: one for one in lineage.watches(session, CameraWatch.gallery_id == gallery.id)}
    for camera in cameras:
        if camera.name not in watches and camera.items >= FEWEST:
            watches[camera.name] = camera.first_watch(lineage.last_unnoted)
    checked = []
    for camera in cameras:
        if (watch := watches.get(camera.name)) is None:
            checked.append(Checked(camera, None))
            continue
        before = watch.checked_item_id, watch.reason
        if watch.reason is None and lineage.is_new(watch, [*watches.values()]):
            watch.reason = "new"
        elif watch.reason == "new" and not lineage.made_at:  # The starter is live again.
            watch.reason = None
        if monotonic() < deadline and camera.has_news(watch, news):
            camera.check(watch)
        checked.append(Checked(camera, watch, before != (watch.checked_item_id, watch.reason)))
    return checked


def describe_cameras(context: Context, name: str) -> CameraList:
    with context.db.read() as session:
        gallery, deadline = find_gallery(session, name), monotonic() + REPLY_SECONDS
        checked = _check(session, Maps(context.store), gallery, deadline, NEWS)
    views = (
        CameraView(
            camera=camera.name,
            items=camera.items,
            drift=watch and watch.drift,
            drifted=watch and watch.is_drifted,
            reason=watch and watch.reason,
            since=watch and watch.since,
        )
        for camera, watch, _ in checked
    )
    return CameraList(items=sorted(views, key=lambda one: one.camera))


# The worker's part, which stores the verdicts for Overview and the metrics, and tells webhooks.


def gallery_states(context: Context) -> dict[str, tuple[int, int, int | None]]:
    """By gallery, something that changes whenever a verdict may."""
    with context.db.read() as session:
        rows, live = (
            session.execute(select(Gallery.id, Gallery.last_item_id, Gallery.removals)),
            live_number(session),
        )
        return {id: (last_item_id, removals, live) for id, last_item_id, removals in rows}


def watch_cameras(context: Context, maps: Maps, gallery_id: str) -> None:
    with context.db.read() as session:
        gallery = session.get(Gallery, gallery_id)
        checked = _check(session, maps, gallery) if gallery else []
    if not (unsaved := [watch for _, watch, is_unsaved in checked if watch and is_unsaved]):
        return
    with context.db.write() as session:
        if (gallery := session.get(Gallery, gallery_id)) is None:
            return
        for watch in unsaved:
            stored = session.get(CameraWatch, (gallery_id, watch.camera, watch.job_id))
            if stored and stored.checked_item_id > watch.checked_item_id:  # Another worker was quicker.
                continue
            if watch.reason and not (stored and stored.reason):
                announce_drift(session, gallery.name, watch.camera, watch.reason, watch.drift)
            session.merge(watch)


class Watched(NamedTuple):
    gallery: str
    keeps_images: bool
    watch: CameraWatch


def watched_cameras(session: Session) -> list[Watched]:
    """Return the stored verdicts of the cameras that still have items."""
    has_items = exists().where(
        GalleryItem.gallery_id == CameraWatch.gallery_id, GalleryItem.camera == CameraWatch.camera
    )
    galleries = {one.id: (one.name, one.keep_images) for one in session.scalars(select(Gallery))}
    watches = Lineage.of_live(session).watches(session, has_items)
    return [Watched(*galleries[one.gallery_id], one) for one in watches]


# What an update learned. It counts only while the update's version, or a descendant of it, is live.


class Recent(NamedTuple):
    watch: CameraWatch
    last_item_id: int
    maker: int
    vectors: Vectors


def note_learned_cameras(
    attempt: Attempt, sites: Sequence[ImageSet], embed: Callable[[int, ImageSet], Vectors]
) -> None:
    """Start a new watch for each camera whose latest items look like some camera's training images.

    Names would not do, since two sites may each have a camera 1, and old footage may be sent again.
    `embed` takes the number of a version.
    """
    footage = [
        (name, images.at(spread(rows, MOST_CROPS)))
        for images in sites
        for name, rows in _by_camera(images).items()
    ]

    @cache
    def vectors_of(place: int, version: int) -> Vectors:
        return embed(version, footage[place][1])

    def is_learned(watch: CameraWatch, version: int, recent: Vectors) -> bool:
        places = [place for place, (name, _) in enumerate(footage) if name == watch.camera]
        # Old footage lies about as far off as the baseline, which may be only just far enough to be named.
        limit = max(SETTLED, min(DRIFTED, (watch.drift or 0) / 2)) if watch.reason == "changed" else DRIFTED
        return any(
            len(footage[place][1]) >= FEWEST_CROPS
            and shift_between(vectors_of(place, version), recent) < limit
            for place in places or (range(len(footage)) if watch.reason else ())
        )

    learned, maps, names = [], Maps(attempt.store), sorted({name for name, _ in footage})
    for gallery_id in gallery_states(attempt.context):
        for watch, last_item_id, maker, recent in _recent_vectors(attempt.context, maps, gallery_id, names):
            with suppress(ConflictError):  # The version that made these vectors was pruned.
                if is_learned(watch, maker, recent):
                    learned.append(_learned_watch(watch, attempt.job.id, last_item_id))
    with attempt.write() as (session, _):
        session.execute(delete(CameraWatch).where(CameraWatch.job_id == attempt.job.id))
        galleries = set(session.scalars(select(Gallery.id)))
        session.add_all(one for one in learned if one.gallery_id in galleries)
        session.merge(LearnedCameras(job_id=attempt.job.id, cameras=names))


def _recent_vectors(context: Context, maps: Maps, gallery_id: str, names: Container[str]) -> list[Recent]:
    """Read those of the cameras that have drifted, or have one of the names."""
    found = []
    with context.db.read() as session:
        if (gallery := session.get(Gallery, gallery_id)) is None:
            return []
        for camera, watch, _ in _check(session, maps, gallery):
            if watch and (watch.reason or camera.name in names):
                window = [*islice(varied(camera.latest(), watch.hours), WINDOW)]
                if len(window) >= FEWEST_CROPS:
                    found.append(Recent(watch, camera.last_item_id, camera.maker, camera.vectors(window)))
    return found


def _learned_watch(earlier: CameraWatch, job_id: str, last_item_id: int) -> CameraWatch:
    return CameraWatch(
        gallery_id=earlier.gallery_id,
        camera=earlier.camera,
        job_id=job_id,
        first_seen_at=earlier.first_seen_at,
        baseline_item_id=last_item_id,
        checked_item_id=last_item_id,
        drift=0.0,
    )


def _by_camera(images: ImageSet) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, label in enumerate(images.labels):
        rows[label.camera].append(row)
    return rows
