"""One process's index of one gallery and version: the stored segments, and the rest from the database."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from sqlalchemy.orm import Session

from reidloop_engine.search.index import OPEN_ROWS
from reidloop_engine.search.profile import ProfiledIndex
from reidloop_services.budgets import current_budget
from reidloop_services.galleries.index.reading import (
    ItemReader,
    OutdatedError,
    refresh_labels,
    relabelled_since,
    removed_since,
)
from reidloop_services.galleries.index.segments import load_segment, stored_segments
from reidloop_services.galleries.tables import Gallery

READ_ITEMS = 4 * OPEN_ROWS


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
