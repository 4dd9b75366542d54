"""What must hold. Each check yields its violations, and shares no code with the product's own rules."""

import io
import time
import zipfile
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import select

from reidloop_engine.errors import EngineError
from reidloop_engine.networks.embedder import Embedder
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.jobs.tables import Job
from reidloop_services.models.tables import Version
from reidloop_services.ops.schema import metadata
from reidloop_services.sites.tables import Domain, Upload
from tests.faults import journal
from tests.faults.user import BRIEF, BRIEF_SECONDS, KEPT
from tests.support.deployment import stored_keys

OBJECT_COLUMNS = [
    column
    for table in metadata.tables.values()
    for column in table.columns
    if column.name.rpartition("_")[2] == "key" and table.name != "trash"
]


def jobs_end_at_most_once(context, record):
    with context.db.read() as session:
        endings, jobs = journal.endings(session), set(session.scalars(select(Job.id)))
    for job_id in record.jobs - jobs:
        yield f"the accepted job {job_id} is gone"
    for (job_id, stage, _), count in endings.items():
        if count > 1 + (0 if stage else record.retries[job_id]):
            yield f"{f'the stage {stage} of ' if stage else ''}job {job_id} ended {count} times"


def one_version_is_live_and_loads(context, record):
    with context.db.read() as session:
        live = session.scalars(select(Version).where(Version.live)).all()
        promoted = any(result and result.get("promoted") for result in session.scalars(select(Job.result)))
    if len(live) != promoted:
        yield f"{len(live)} versions are live"
    for version in live:
        try:
            _load(context.store.get(version.weights_key))
        except (MissingObjectError, EngineError) as error:
            yield f"the live version {version.version} does not load: {error}"


@lru_cache(1)
def _load(weights):
    Embedder.from_bytes(weights)


def acknowledged_items_are_there(context, record):
    acknowledged = dict(record.items)
    with context.db.read() as session:
        people = dict(session.execute(select(GalleryItem.id, GalleryItem.person_id)).all())
        imported = (
            set(session.scalars(select(Job.id).where(Job.state == "succeeded"))) & record.imports.keys()
        )
    for item_id, item in acknowledged.items():
        expired = item.gallery == BRIEF and time.time() > item.sent_at + BRIEF_SECONDS
        if people.get(item_id) != item.person_id and not (expired or item.person_id in record.erased):
            yield f"the acknowledged item {item_id} is gone"
    held = Counter(people.values())
    for person_id in record.erased & held.keys():
        yield f"the erased {person_id} has items"
    for job_id, brought in record.imports.items():
        for person_id in set(brought) - record.erased:
            sent = len(record.photos[person_id])
            if held[person_id] > sent or (job_id in imported and held[person_id] < sent):
                yield f"an import of {sent} images of {person_id} made {held[person_id]} items"


def rows_name_stored_objects(context, record):
    before, stored = _named_keys(context), stored_keys(context)
    if missing := (before - stored) & _named_keys(context):  # a row and its object may go meanwhile
        yield f"rows name {len(missing)} missing objects, such as {min(missing)}"


def uploads_are_not_purged_early(context, record):
    for upload in _uploads(context):
        if not (upload.has_archive or upload.is_used or upload.is_overdue):
            yield f"the upload of {upload.site} is gone before its version is live, and before its deadline"


def jobs_have_ended(context, record):
    with context.db.read() as session:
        endings = journal.endings(session)
        for job in session.scalars(select(Job).where(Job.id.in_(record.jobs - record.abandoned))):
            if job.state != "succeeded" or (job.id, None, None) not in endings:
                yield f"the {job.kind} job {job.id} is {job.state}"


def used_uploads_are_gone(context, record):
    return _raw_data_left(context, record, [one for one in _uploads(context) if one.is_used])


def overdue_uploads_are_gone(context, record):
    return _raw_data_left(context, record, [one for one in _uploads(context) if one.is_overdue])


def expired_items_are_gone(context, record):
    moment = datetime.now(UTC)
    with context.db.read() as session:
        for item in session.scalars(select(GalleryItem).join(Gallery).where(Gallery.name == BRIEF)):
            if (moment - item.created_at).total_seconds() > BRIEF_SECONDS:
                yield f"item {item.id} outlived its gallery's retention"


def no_orphan_is_left(context, record):
    if orphans := stored_keys(context) - _named_keys(context):
        yield f"{len(orphans)} orphans outlived the sweeper, such as {min(orphans)}"


def erased_people_are_gone(context, record):
    for key, content in _unpacked_objects(context).items():
        for person_id in record.erased:
            if any(trace in content for trace in (person_id.encode(), *record.photos[person_id])):
                yield f"{key} holds the erased {person_id}"


def searches_find_every_item(context, user):
    with context.db.read() as session:
        held = set(session.scalars(select(GalleryItem.id).join(Gallery).where(Gallery.name == KEPT)))
    for url in user.urls if held else ():
        tries = (user.search(url, KEPT) for _ in range(4))  # as the client would, while a new process loads
        if (found := next((one for one in tries if one is not None), None)) != held:
            yield f"a search found {found and len(found)} of {len(held)} items"


ALWAYS = (
    jobs_end_at_most_once,
    one_version_is_live_and_loads,
    acknowledged_items_are_there,
    rows_name_stored_objects,
    uploads_are_not_purged_early,
)
ONCE_JOBS_END = (jobs_have_ended, used_uploads_are_gone)
SWEEPERS_WORK = (overdue_uploads_are_gone, expired_items_are_gone, no_orphan_is_left)
ONCE_SWEPT = (erased_people_are_gone,)


def _named_keys(context):
    with context.db.read() as session:
        return {key for column in OBJECT_COLUMNS for key in session.scalars(select(column)) if key}


class _Upload(NamedTuple):
    id: str
    site: str
    has_archive: bool
    is_used: bool  # its version has gone live
    is_overdue: bool


def _uploads(context):
    with context.db.read() as session:
        used = {job.upload_id for job in session.scalars(select(Job)) if (job.result or {}).get("promoted")}
        uploads = session.execute(select(Domain.name, Upload).join_from(Domain, Upload)).all()
    return [
        _Upload(
            one.id,
            site,
            bool(one.archive_key or _is_to_be_copied(one)),
            one.id in used,
            one.retained_until < datetime.now(UTC),
        )
        for site, one in uploads
    ]


def _is_to_be_copied(upload):
    return not (upload.sent_layout or upload.report or upload.purged_at)


def _raw_data_left(context, record, uploads):
    objects = _unpacked_objects(context)
    for upload in uploads:
        photos = [photo for person_id in record.sites[upload.site] for photo in record.photos[person_id]]
        for key, content in objects.items():
            if upload.id in key or any(photo in content for photo in photos):
                yield f"{key} still holds raw data of {upload.site}"


def _unpacked_objects(context):
    """Networks are listed, but not read."""
    objects = {}
    for key in stored_keys(context):
        with suppress(MissingObjectError):
            content = b"" if key.endswith(".safetensors") else context.store.get(key)
            if zipfile.is_zipfile(io.BytesIO(content)):
                pack = zipfile.ZipFile(io.BytesIO(content))
                content += b"".join(map(pack.read, pack.namelist()))
            objects[key] = content
    return objects
