"""An object that the store will not delete holds up nothing else, and is reported."""

from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import pytest
from sqlalchemy import select, update

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.objects import empty_trash
from reidloop_services.jobs.tables import Job
from reidloop_services.ops import metrics
from reidloop_services.ops.doctor import Doctor
from reidloop_services.privacy.erasure import delete_domain, erase
from reidloop_services.privacy.inventory import take_inventory
from reidloop_services.privacy.orphans import referenced_keys, remove_orphans
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.sites.tables import MemoryItem, Upload
from reidloop_services.updates.stages.purge import expire_uploads
from tests.support.deployment import open_context, stored_keys, wipe
from tests.support.jobs import accept, work
from tests.support.lineage import add_learned_version, marked
from tests.support.modes import both_modes
from tests.support.traces import traces


class Holds(NamedTuple):
    context: Context
    set: object
    lift: object


@pytest.fixture
def holds(context, environment, monkeypatch):
    """Real legal holds on S3. A folder has none that binds root, so there the call is made to fail."""
    if context.db.is_sqlite:
        held, unlink = set(), Path.unlink

        def unlink_unless_held(path, **options):
            if any(str(path).endswith(key) for key in held):
                raise PermissionError(1, "Operation not permitted")
            unlink(path, **options)

        monkeypatch.setattr(Path, "unlink", unlink_unless_held)
        yield Holds(context, held.add, held.remove)
        return
    locked = open_context(environment | {"REIDLOOP_S3_BUCKET": "locked"})
    client = locked.store.client
    client.make_bucket("locked", object_lock=True)
    yield Holds(
        locked,
        lambda key: client.enable_object_legal_hold("locked", key),
        lambda key: client.disable_object_legal_hold("locked", key),
    )
    wipe(locked)
    locked.db.engine.dispose()


def reported(context):
    held = {one.kind: one.count for one in take_inventory(context).items}
    with context.db.read() as session:
        gauges = {one.name: one.samples[0].value for one in metrics._deletions(session, context.settings)}
    state, _ = Doctor(context, lambda: None)._deletions()
    return held["undeleted_objects"], held["unclaimed_objects"], gauges["reidloop_refused_deletions"], state


@both_modes
def test_the_rest_goes_and_the_held_objects_go_when_the_holds_are_lifted(holds):
    context = holds.context
    for site in ("a", "other"):
        add_learned_version(context, site)
    for site in ("held", "free"):
        accept(context, site)
    with context.db.write() as session:
        image = session.scalar(select(MemoryItem.key).filter_by(person_id="a-ann"))
        archive = session.scalars(select(Upload.archive_key).order_by(Upload.created_at)).all()[-2]
    orphan = context.store.put_bytes("models/lost/held", b"x")
    context.store.put_bytes("models/lost/other", b"x")
    for key in (image, archive, orphan):
        holds.set(key)

    receipt = work(context, erase(context, ErasureRequest(domain="a", person_id="a-ann"))).result
    assert receipt["undeleted_objects"] == 1
    assert any(f"refuses to delete {image}" in note for note in receipt["not_removed"])
    assert "undeleted_objects" not in work(context, delete_domain(context, "other")).result
    assert not traces(context, "other-")

    with context.db.write() as session:
        session.execute(update(Job).values(state="cancelled").where(Job.state == "queued"))
        session.execute(update(Upload).values(retained_until=now()))
    expire_uploads(context)
    empty_trash(context)
    remove_orphans(context, remove_orphans(context, set()))
    assert stored_keys(context) - referenced_keys(context) == {image, archive, orphan}
    assert reported(context) == (3, 0, 3, "failed")

    for key in (image, archive, orphan):
        holds.lift(key)
    empty_trash(context, retry_after=timedelta(0))
    assert stored_keys(context) == referenced_keys(context)
    assert not traces(context, marked("memory", "a-ann"))
    assert reported(context) == (0, 0, 0, "ok")
