"""What travels with the list of erasures, from the client's export to the restore."""

import io
import json
from datetime import timedelta

import pytest
from sqlalchemy import update

from reidloop import Client
from reidloop_services.access.keys import authenticate
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import InvalidError, UnauthorizedError
from reidloop_services.galleries.service import get_gallery
from reidloop_services.galleries.tables import GalleryItem
from reidloop_services.ops.backups.backup import back_up
from reidloop_services.ops.backups.erasures import parse_erasures
from reidloop_services.ops.backups.restore import restore
from tests.support.deployment import KEY, open_context
from tests.support.lineage import add_items, add_learned_version, marked
from tests.support.modes import both_modes
from tests.support.traces import traces


@both_modes
def test_revocations_retentions_and_used_ids_survive_a_restore(api, context, tmp_path):
    def restored(name, listed):
        target = open_context({"REIDLOOP_HOME": tmp_path / name})
        return target, restore(target, io.BytesIO(backup.getvalue()), parse_erasures(listed.read_bytes()))

    client, backup = Client(str(api.base_url), KEY), io.BytesIO()
    add_learned_version(context, "a")
    old, _ = add_items(context, "lobby", "Old-Example", "New-Example")
    with context.db.write() as session:
        session.execute(update(GalleryItem).filter_by(id=old).values(created_at=now() - timedelta(days=9)))
    lost, kept = (client.create_key(name, "admin", galleries=["lobby"]) for name in ("lost", "kept"))
    earlier = client.export_erasures(tmp_path / "earlier.json")
    back_up(context, backup)

    erased, last = add_items(context, "lobby", "erased", "later")
    client.erase(gallery="lobby", item_ids=[erased])
    client.revoke_key(lost["id"])
    api.put("/v1/galleries/lobby", json={"retention_days": 7, "keep_images": False}).raise_for_status()

    target, done = restored("whole", client.export_erasures(tmp_path / "list.json"))
    assert (done.revoked_keys, done.changed_galleries) == (["lost"], ["lobby"])
    with pytest.raises(UnauthorizedError, match="revoked"):
        authenticate(target, lost["key"].encode())
    assert authenticate(target, kept["key"].encode())
    assert get_gallery(target, "lobby").retention_days == 7
    assert traces(target, "Old-Example", "New-Example", marked("crop", "New-Example")) == {"New-Example"}
    assert add_items(target, "lobby", "next") == [last + 1]

    partial = Client(str(api.base_url), kept["key"]).export_erasures(tmp_path / "limited.json")
    assert json.loads(partial.read_text()).keys() == {"format", "erasures"}, "as the first format was"
    target, done = restored("partial", partial)
    assert ("format 1" in done.unknown, "revoked since works again" in done.unknown) == (True, True)
    assert add_items(target, "lobby", "next") == [erased + 1]

    assert "older than the backup" in restored("stale", earlier)[1].unknown
    with pytest.raises(InvalidError, match="newer release"):
        parse_erasures(b'{"format": 3, "erasures": []}')
