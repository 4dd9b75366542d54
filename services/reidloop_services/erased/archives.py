"""Taking erased people out of retained archives, by packing them again."""

import posixpath
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import IO

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from reidloop_engine.data.archives import Files, open_source
from reidloop_engine.data.checks import screen
from reidloop_engine.data.images import MAX_BYTES
from reidloop_engine.data.layouts import ids_in_path
from reidloop_engine.data.listing import Listing, Report, Row, is_image
from reidloop_engine.data.manifest import write_manifest
from reidloop_engine.errors import DataError
from reidloop_services.core.db.base import new_id
from reidloop_services.core.disk_space import require_room
from reidloop_services.core.objects import discard
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.erased.people import Erased, credit, track_name
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import ACTIVE, Job

MANIFEST = "manifest.csv"

UNREADABLE = (
    "The archive cannot be read, so an erasure had to delete it whole. "
    "See what `reidloop check` says of it, and upload it again."
)


def repack(
    files: Files,
    rows: Iterable[Row],
    target: IO[bytes],
    captured_at: Mapping[str, datetime] | None = None,
    uncut: Iterable[str] = (),
) -> None:
    """A zip of these rows' images in order, with a manifest: fewer folders might read as another layout.

    Files that the layout passed over are left out, since nothing says whom they show.
    """
    written, kept = set(), []
    with zipfile.ZipFile(target, "w") as archive:
        for row in rows:
            if posixpath.basename(row.path).lower() == MANIFEST:
                continue
            if row.path not in written:
                try:
                    archive.writestr(row.path, files[row.path].read(MAX_BYTES))
                except DataError:  # ingest would reject it
                    continue
                written.add(row.path)
            kept.append(row)
        for path in sorted(uncut):
            with files[path].open() as source, archive.open(path, "w", force_zip64=True) as copy:
                shutil.copyfileobj(source, copy)
        archive.writestr(MANIFEST, write_manifest(kept, captured_at))
    target.seek(0)


# Taking erased people out of retained archives. The erase stage does it, and so do ingest and import before
# they read, so that none waits for another. A rewritten archive replaces only the one that it was made from;
# the loser of a race looks again.


@dataclass(frozen=True)
class Archive:
    key: str
    folder: str
    erased: Erased
    listing: Callable[[Files], Listing]
    enrolled: int = 0  # how many of its usable images an import is past
    upload_id: str = ""  # which its tracks belong to
    uncut: Callable[[Files], set[str]] = lambda _: set()  # an import's footage, in which nobody has an id


@dataclass(frozen=True)
class Rewritten:
    key: str
    removed: Counter[int]  # images, by erasure
    enrolled: int
    has_uncut: bool


def strip(
    attempt: Attempt, find: Callable[[Session], Archive | None], adopt: Callable[[Session, Rewritten], None]
) -> Archive | None:
    missing = None
    while True:
        with attempt.db.read() as session:
            archive = find(session)
        if archive is None or not archive.erased.erasure_ids:
            return archive
        try:
            rewritten = _rewrite(attempt, archive)
        except MissingObjectError:
            if archive.key == missing:
                raise
            missing = archive.key
            continue
        if rewritten is None:
            return archive
        with attempt.write() as (session, _):
            current = find(session)
            if current and current.key == archive.key:
                adopt(session, rewritten)
                credit(session, "upload_images", rewritten.removed)
                discard(session, archive.key)
                if current.erased == archive.erased:
                    return find(session)
            else:
                discard(session, rewritten.key)


def give_up(session: Session, readers: ColumnElement[bool], erasure_id: int) -> None:
    """Fail the jobs that wait for an archive which cannot be read. The caller deletes it."""
    for job in session.scalars(select(Job).where(readers, Job.state.in_(ACTIVE))).all():
        scheduler.fail(job.current_stage, "upload_purged", UNREADABLE)
    credit(session, "unreadable_archives", {erasure_id: 1})


def _rewrite(attempt: Attempt, archive: Archive) -> Rewritten | None:
    """None if it holds no erased person."""

    def erasure_of(row: Row) -> int | None:
        return archive.erased.erasure_of(row.person_id, track_name(archive.upload_id, row.track))

    with attempt.store.open(archive.key) as source, open_source(source) as files:
        listing, uncut = archive.listing(files), archive.uncut(files)
        unlisted = set(filter(is_image, files)) - uncut - {row.path for row in listing.rows}
        named = [*listing.rows, *(Row(path, one) for path in unlisted for one in ids_in_path(path))]
        removed = Counter(filter(None, map(erasure_of, named)))
        if not removed:
            return None
        enrolled = (
            screen(files, listing, Report(), lambda _: None)[: archive.enrolled] if archive.enrolled else []
        )
        key = attempt.key(archive.folder, f"{new_id()}/archive")
        kept = [row for row in listing.rows if not erasure_of(row)]
        size = sum(files[row.path].size for row in kept) + sum(files[path].size for path in uncut)
        require_room(tempfile.gettempdir(), size)
        with tempfile.TemporaryFile() as target:
            repack(files, kept, target, listing.captured_at, uncut)
            if not attempt.settings.s3_endpoint:
                require_room(attempt.settings.home, size)
            attempt.store.put(key, target)
    return Rewritten(key, removed, sum(not erasure_of(row) for row in enrolled), bool(uncut))
