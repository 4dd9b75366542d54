"""The indexes that one process holds. Each has its own lock, so loading one keeps no other waiting."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from time import monotonic, sleep

import structlog
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from reidloop_engine.search.index import OPEN_ROWS
from reidloop_engine.search.profile import ProfiledIndex
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import new_id
from reidloop_services.core.timeouts import current_budget
from reidloop_services.galleries.index.segments import (
    ItemReader,
    OutdatedError,
    load_segment,
    refresh_labels,
    relabelled_since,
    removed_since,
    stored_segments,
)
from reidloop_services.galleries.tables import ApiProcess, Gallery, StoredSegment
from reidloop_services.galleries.versions import incoming_versions

READ_ITEMS = 4 * OPEN_ROWS

CACHED_GALLERIES = 32

HEARTBEAT_SECONDS = 5
POLL_SECONDS = 0.05
PATIENCE = timedelta(seconds=20)  # a process that has been silent for longer is not waited for
FORGOTTEN_AFTER = timedelta(minutes=5)


# One process's index of one gallery and version: the stored segments, and the rest from the database.


class Replica:
    """Each change is made under the lock, from a snapshot taken under it, so it never goes back in time."""

    def __init__(self, reader: ItemReader, gallery_id: str, version: int) -> None:
        self._reader, self._context = reader, reader.context
        self._gallery_id, self._version = gallery_id, version
        self.index = ProfiledIndex()
        self.lock = self.index.lock
        self.segment_ids: set[str] = set()
        self._removals: int | None = None
        self._last_id = 0  # it holds every item up to this one
        self._in_service = False

    def catch_up(self, gallery: Gallery) -> None:
        """At least to what this row says. Until its version's turn comes, it follows only removals."""
        with self.lock:
            if gallery.version == self._version:
                if not self._in_service:
                    self.adopt_segments()
                    self._in_service = True
                self._read_to(gallery.last_item_id)
            if self._removals is None or self._removals < gallery.removals:
                with self._present():
                    pass

    def adopt_segments(self) -> None:
        """It takes no lock while it fetches one, so searches go on."""
        with self._context.db.read() as session:
            listed_at = self._gallery(session)
            listed = stored_segments(session, self._gallery_id, self._version)
        if self.segment_ids and not listed:  # the gallery is small again
            raise OutdatedError
        for after_id, stored in zip([0, *(one.last_item_id for one in listed)], listed, strict=False):
            if stored.id in self.segment_ids:
                continue
            try:
                segment = load_segment(self._context, stored)
            except Exception as error:
                structlog.get_logger().warning("searching without the stored index", error=repr(error))
                return
            if segment is not None:
                with self._present() as (session, gallery):
                    segment.remove(removed_since(session, gallery, listed_at.removals))
                    refresh_labels(session, [segment], relabelled_since(session, gallery, listed_at.removals))
                    self.index.replace(after_id, stored.last_item_id, segment)
                    self._last_id = max(self._last_id, stored.last_item_id)
                    self.segment_ids.add(stored.id)
                current_budget().note_progress()
            elif listed_at.version == self._version:
                self._read_to(stored.last_item_id)
            else:
                return

    def _read_to(self, item_id: int) -> None:
        while self._last_id < item_id:
            with self._present() as (session, gallery):
                if gallery.version != self._version:
                    raise OutdatedError
                block = self._reader.block(
                    session, self._gallery_id, self._version, self._last_id, item_id, READ_ITEMS
                )
                if len(block):
                    self.index.append(block)
                reached = int(block.ids[-1]) if len(block) == READ_ITEMS else item_id
                self._last_id = max(self._last_id, reached)
            if len(block) == READ_ITEMS:
                current_budget().note_progress()

    @contextmanager
    def _present(self) -> Iterator[tuple[Session, Gallery]]:
        """A new snapshot, with the removals and relabellings up to it applied."""
        with self.lock, self._context.db.read() as session:
            gallery = self._gallery(session)
            if self._removals not in (None, gallery.removals):
                self.index.remove(removed_since(session, gallery, self._removals or 0))
                relabelled = relabelled_since(session, gallery, self._removals or 0)
                refresh_labels(session, self.index.blocks, relabelled)
                self.index.note_relabelled(relabelled)
            self._removals = gallery.removals
            yield session, gallery

    def _gallery(self, session: Session) -> Gallery:
        if gallery := session.get(Gallery, self._gallery_id):
            return gallery
        raise OutdatedError


class IndexCache:
    def __init__(self, reader: ItemReader) -> None:
        self._reader = reader
        self.replicas: OrderedDict[str, dict[int, Replica]] = OrderedDict()  # by gallery and version
        self._lock = threading.Lock()

    @contextmanager
    def current(self, gallery: Gallery, version: int) -> Iterator[ProfiledIndex]:
        """The caller's alone, and no older than the gallery's row. Raises OutdatedError."""
        with self._lock:
            versions = self.replicas[gallery.id] = self.replicas.pop(gallery.id, {})
            if len(self.replicas) > CACHED_GALLERIES:
                self.replicas.popitem(last=False)
        with self._using(versions, gallery.id, version) as replica, replica.lock:
            replica.catch_up(gallery)
            yield replica.index

    def refresh(self) -> None:
        """Follow the database, take up new segments, and load the version that is about to go live."""
        try:
            self._refresh()
        except Exception:  # any of them may now hold a removed item
            with self._lock:
                self.replicas.clear()
            raise

    def _refresh(self) -> None:
        with self._lock:
            cached = {**self.replicas}
        if not cached:
            return
        stored = defaultdict(set)
        with self._reader.context.db.read() as session:
            galleries = {
                one.id: one for one in session.scalars(select(Gallery).where(Gallery.id.in_(cached)))
            }
            segments = select(StoredSegment.gallery_id, StoredSegment.version, StoredSegment.id)
            for gallery_id, version, segment_id in session.execute(segments):
                stored[gallery_id, version].add(segment_id)
            incoming = incoming_versions(session) if stored else set()
        for gallery_id, versions in cached.items():
            gallery = galleries.get(gallery_id)
            if gallery is None or gallery.version is None:
                with self._lock:
                    self.replicas.pop(gallery_id, None)
                continue
            wanted = {gallery.version} | {version for version in incoming if stored[gallery_id, version]}
            with self._lock:
                for version in versions.keys() - wanted:
                    del versions[version]
            for version in wanted:
                with suppress(OutdatedError), self._using(versions, gallery_id, version) as replica:
                    replica.catch_up(gallery)
                    segment_ids = stored[gallery_id, version]
                    if segment_ids - replica.segment_ids or (replica.segment_ids and not segment_ids):
                        replica.adopt_segments()

    @contextmanager
    def _using(self, versions: dict[int, Replica], gallery_id: str, version: int) -> Iterator[Replica]:
        with self._lock:
            if version not in versions:
                versions[version] = Replica(self._reader, gallery_id, version)
            replica = versions[version]
        try:
            yield replica
        except OutdatedError:
            with self._lock:
                if versions.get(version) is replica:
                    del versions[version]
            raise


# How a job learns that every API process has brought its indexes up to date.


def call_roll(context: Context) -> bool:
    """Wait until each has looked at the database anew. False if one has stopped answering."""
    with context.db.write() as session:
        long_ago = context.db.clock(session) - FORGOTTEN_AFTER
        session.execute(delete(ApiProcess).where(ApiProcess.seen_at < long_ago))
        asking = update(ApiProcess).values(asked=ApiProcess.asked + 1)
        asked = dict(session.execute(asking.returning(ApiProcess.id, ApiProcess.asked)).all())
    while True:
        with context.db.read() as session:
            processes = session.scalars(select(ApiProcess).where(ApiProcess.id.in_(asked)))
            silent = [one for one in processes if one.answered < asked[one.id]]
            if all(one.seen_at < context.db.clock(session) - PATIENCE for one in silent):
                return not silent
        sleep(POLL_SECONDS)


class Attendance:
    """One process's side."""

    def __init__(self, context: Context) -> None:
        self._db, self._id, self._seen_at = context.db, new_id(), monotonic()
        self._own = ApiProcess.id == self._id

    def answer_after(self, refresh: Callable[[], None]) -> None:
        """`refresh` runs even when the database is down."""
        try:
            asked, answered = self._check_in()
        finally:
            refresh()
        if asked != answered or monotonic() - self._seen_at > HEARTBEAT_SECONDS:
            with self._db.append() as session:
                answer = update(ApiProcess).where(self._own)
                session.execute(answer.values(answered=asked, seen_at=self._db.clock(session)))
            self._seen_at = monotonic()

    def leave(self) -> None:
        with self._db.append() as session:
            session.execute(delete(ApiProcess).where(self._own))

    def _check_in(self) -> tuple[int, int]:
        with self._db.read() as session:
            if process := session.get(ApiProcess, self._id):
                return process.asked, process.answered
        with self._db.write() as session:
            session.add(ApiProcess(id=self._id, seen_at=self._db.clock(session)))
        return 0, 0
