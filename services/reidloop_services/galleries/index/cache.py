"""The indexes that one process holds. Each has its own lock, so loading one keeps no other waiting."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import select

from reidloop_engine.search.profile import ProfiledIndex
from reidloop_services.galleries.index.reading import ItemReader, OutdatedError
from reidloop_services.galleries.index.replica import Replica
from reidloop_services.galleries.switching import incoming_versions
from reidloop_services.galleries.tables import Gallery, StoredSegment

CACHED_GALLERIES = 32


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
