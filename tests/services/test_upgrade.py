"""What the first release stored opens in this one."""

from datetime import UTC, datetime

import pytest
from alembic import command
from sqlalchemy import MetaData, insert

from reidloop_services.db.migrations import alembic_config, migrate, require_current_schema
from reidloop_services.domains.service import get_domain
from reidloop_services.domains.tables import Memory
from reidloop_services.galleries.service import get_gallery
from reidloop_services.jobs.service import get_job
from reidloop_services.privacy.erasure import erase
from reidloop_services.privacy.schemas import ErasureRequest
from tests.support.deployment import open_context
from tests.support.jobs import work

THEN = datetime(2026, 1, 1, tzinfo=UTC)
OLD_RECEIPT = {"gallery": "gone", "removed": {"items": 3}, "not_removed": ["Backups."]}
ROWS = {
    "domains": {"id": "d", "number": 1, "name": "a", "keep_evaluation_set": True, "created_at": THEN},
    "uploads": {
        "id": "u",
        "domain_id": "d",
        "train_people": ["ann", "bea"],
        "created_at": THEN,
        "retained_until": THEN,
        "purged_at": THEN,
    },
    "jobs": {
        "id": "j",
        "number": 1,
        "turn": 1,
        "kind": "erasure",
        "state": "queued",
        "request": OLD_RECEIPT,
        "created_at": THEN,
    },
    "galleries": {
        "id": "g",
        "number": 1,
        "name": "g",
        "keep_images": False,
        "last_item_id": 1,
        "removals": 0,
        "created_at": THEN,
    },
    "gallery_items": {"id": 1, "gallery_id": "g", "created_at": THEN},
    "memories": {"id": "m", "domain_id": "d", "job_id": "j", "style_key": "style", "created_at": THEN},
    "stages": {
        "job_id": "j",
        "position": 0,
        "name": "erase",
        "queue": "control",
        "state": "queued",
        "attempt": 0,
        "crashes": 0,
        "progress": 0,
        "details": {},
    },
}


@pytest.mark.parametrize("mode", ["embedded", "cluster"])
def test_a_database_of_the_first_schema_upgrades_with_its_rows(request, tmp_path, mode):
    servers = request.getfixturevalue("servers").environment("upgrade", 2) if mode == "cluster" else {}
    context = open_context({"REIDLOOP_HOME": tmp_path} | servers)
    context.store.prepare()
    with context.db.write() as session:
        config, old = alembic_config(), MetaData()
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "0001")
        old.reflect(session.connection())
        for table, row in ROWS.items():
            session.execute(insert(old.tables[table]).values(row))

    migrate(context.db)
    require_current_schema(context.db)
    assert get_domain(context, "a").uploads[0].purged_at == THEN
    assert get_gallery(context, "g").item_count == 1
    with context.db.read() as session:
        assert (session.get(Memory, "m").style_key, session.get(Memory, "m").audit) == ("style", None)
    assert work(context, get_job(context, "j")).result["removed"] == {"items": 3}
    erased = work(context, erase(context, ErasureRequest(domain="a", person_id="ann")))
    assert erased.result["removed"]["id_records"] == 1
    context.db.engine.dispose()
