"""Migrations: from the first schema, at once, and against a newer one."""

import hashlib
import io
import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from sqlalchemy import MetaData, insert, inspect, select, text

from reidloop_services.core.db.migrations import known_revisions, migrate, require_current_schema, upgrade
from reidloop_services.core.errors import UnavailableError
from reidloop_services.core.objects import Installation
from reidloop_services.galleries.service import find_gallery, get_gallery
from reidloop_services.galleries.versions import incoming_versions
from reidloop_services.imports.job import ENROL
from reidloop_services.jobs.idempotency import caller_key, expire_keyed_requests
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Job
from reidloop_services.models.service import get_model, thresholds_of
from reidloop_services.models.tables import Version
from reidloop_services.ops.backups.backup import back_up
from reidloop_services.ops.backups.format import stored_tables
from reidloop_services.ops.backups.restore import restore
from reidloop_services.privacy.erasure import erase
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.sites.schemas import UpdateOptions
from reidloop_services.sites.tables import Memory
from reidloop_services.updates.job import EVALUATE, TRAIN
from reidloop_services.updates.submit import update_domain
from reidloop_services.updates.views import get_domain
from tests.support.deployment import clean_environment, open_context
from tests.support.jobs import work

# Forks that wait for one pipe to close all begin at the same moment.
MIGRATE_AT_THE_SIGNAL = """
import os, sys
from reidloop_services.core.db.database import Database
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.settings import Settings

gate, opener = os.pipe()
for _ in range(4):
    if not os.fork():
        os.close(opener)
        os.read(gate, 1)
        sys.exit(migrate(Database(Settings())))
os.close(opener)
sys.exit(any([os.wait()[1] for _ in range(4)]))
"""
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
    "versions": {
        "version": 1,
        "job_id": "j",
        "live": True,
        "fresh": True,
        "recipe": {},
        "weights_key": "weights",
        "gate": {"passed": True, "checks": []},
        "created_at": THEN,
    },
    "version_domains": {"version": 1, "position": 0, "name": "a", "memory_id": "m"},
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


def at_revision(request, home, mode, revision, rows, suffix=""):
    servers = (
        request.getfixturevalue("servers").environment(f"from-{revision}{suffix}", 2)
        if mode == "cluster"
        else {}
    )
    context = open_context({"REIDLOOP_HOME": home} | servers)
    context.store.prepare()
    with context.db.write() as session:
        upgrade(session.connection(), revision)
        old = MetaData()
        old.reflect(session.connection())
        for table, row in rows:
            session.execute(insert(old.tables[table]).values(row))
    return context


def test_a_backup_of_any_schema_covers_all_of_its_tables(tmp_path):
    context = open_context({"REIDLOOP_HOME": tmp_path})
    for revision in reversed(known_revisions()):
        with context.db.restructure() as connection:
            upgrade(connection, revision)
            there = set(inspect(connection).get_table_names()) - {"alembic_version"}
            assert {table.name for table in stored_tables(connection)} == there, revision


@pytest.mark.parametrize("mode", ["embedded", "cluster"])
def test_half_done_stages_keep_their_work_and_an_upload_keeps_its_idempotency_key(request, tmp_path, mode):
    def digest(value):
        return hashlib.sha256(json.dumps(value).encode()).hexdigest()

    scores = {"map": 50.0, "rank1": 1.0, "rank5": 2.0, "rank10": 3.0, "minp": 4.0, "threshold": 0.5}
    details = {"train": {"steps": 9, "replayed_people": 4}, "evaluate": {"candidate": {"set": scores}}}
    details |= {"publish": {"incoming": 7}, "import": {"enrolled": 32}}
    key = {"key_digest": digest([None, "once"]), "options_digest": digest(["a", {}]), "domain_id": "d"}
    rows = [("domains", ROWS["domains"]), ("jobs", ROWS["jobs"] | {"state": "cancelled"})]
    rows += [("upload_requests", key | {"job_id": "j", "content_digest": hashlib.sha256(b"zip").hexdigest()})]
    rows += [
        ("stages", ROWS["stages"] | {"position": position, "name": name, "details": kept})
        for position, (name, kept) in enumerate(details.items())
    ]
    context = at_revision(request, tmp_path, mode, "0008", rows)
    backup, restored = io.BytesIO(), open_context({"REIDLOOP_HOME": tmp_path / "restored"})
    back_up(context, backup)
    restore(restored, io.BytesIO(backup.getvalue()))
    assert update_domain(restored, "a", UpdateOptions(), iter([b"zip"]), caller_key(None, "once")).id == "j"

    migrate(context.db)
    expire_keyed_requests(context)
    repeated = update_domain(context, "a", UpdateOptions(), iter([b"zip"]), caller_key(None, "once"))
    assert {stage.name: stage.details for stage in repeated.stages} == details
    with context.db.read() as session:
        job = session.get_one(Job, "j")
        assert EVALUATE.output_of(job).candidate["set"].map == 50
        assert (TRAIN.output_of(job).replayed_people, ENROL.output_of(job).enrolled) == (4, 32)
        assert incoming_versions(session) == {7}
    context.db.engine.dispose()


@pytest.mark.parametrize("mode", ["embedded", "cluster"])
@pytest.mark.parametrize("counted", [True, False])
def test_a_stored_threshold_that_a_small_site_set_is_not_calibrated(request, tmp_path, mode, counted):
    """Versions 1 and 2 learned the same two sites. The small one was the stricter only for the first."""
    rows, sites = [], {"large": (400, 40_000), "small": (20, 84)}
    for number, (site, (images, _)) in enumerate(sites.items()):
        kept = {"keep": True, "people": [], "images": images, "single_camera": False, "created_at": THEN}
        rows += [
            ("domains", ROWS["domains"] | {"id": site, "name": site, "number": number}),
            ("uploads", ROWS["uploads"] | {"id": site, "domain_id": site}),
            ("evaluation_sets", kept | {"id": site, "domain_id": site, "upload_id": site}),
        ]
    for version, by_site in {1: {"large": 0.774, "small": 0.9}, 2: {"large": 0.774, "small": 0.6}}.items():
        job, threshold = {"job_id": f"j{version}"}, max(by_site.values())
        each = {site: {"pairs": sites[site][1], "thresholds": [by_site[site]] * 16} for site in sites}
        stored = {"threshold": threshold, "calibration": {"pairs": 40_000, "thresholds": [threshold] * 16}}
        output = {"calibration": each} if counted else {}
        rows += [
            ("jobs", ROWS["jobs"] | {"id": job["job_id"], "number": version, "turn": version}),
            ("stages", ROWS["stages"] | job | {"name": "evaluate", "output": output}),
            ("versions", ROWS["versions"] | job | stored | {"version": version, "live": False}),
        ]
        for position, site in enumerate(sites):
            scores = dict.fromkeys(("map", "rank1", "rank5", "rank10", "minp", "threshold"), by_site[site])
            rows += [
                ("version_domains", {"version": version, "position": position, "name": site}),
                ("scores", scores | {"version": version, "evaluation_set_id": site}),
            ]
    context = at_revision(request, tmp_path, mode, "0017", rows, f"-{counted}".lower())
    migrate(context.db)
    with context.db.read() as session:
        versions = [session.get_one(Version, number) for number in (1, 2)]
    assert [one.threshold_pairs for one in versions] == [84 if counted else 100, 40_000]
    by_rate = [{one.false_match_rate: one for one in thresholds_of(version)} for version in versions]
    found = [one[0.001] for one in by_rate]
    assert [(one.threshold, one.calibrated) for one in found] == [(0.9, False), (0.774, True)]
    assert not by_rate[1][5e-5].calibrated, "two false matches do not show a rate"
    context.db.engine.dispose()


@pytest.mark.parametrize("mode", ["embedded", "cluster"])
def test_stored_versions_with_no_threshold_borrow_from_those_that_they_continue(request, tmp_path, mode):
    measured = {"threshold": 0.6, "calibration": {"pairs": 40_000, "thresholds": [0.6] * 16}}
    rows = [("domains", ROWS["domains"]), ("uploads", ROWS["uploads"])]
    for version in (1, 2, 3, 4):
        own = measured if version == 1 else {"threshold": None, "parent": version - 1}
        own |= {"version": version, "job_id": f"j{version}", "live": False, "fresh": version in (1, 4)}
        job = {"id": own["job_id"], "number": version, "turn": version}
        rows += [("jobs", ROWS["jobs"] | job), ("versions", ROWS["versions"] | own)]
    context = at_revision(request, tmp_path, mode, "0017", rows, "-borrowing")
    migrate(context.db)
    with context.db.read() as session:
        offered = [thresholds_of(session.get_one(Version, number)) for number in (1, 2, 3, 4)]
    found = [
        (one.threshold, one.calibrated) for own in offered for one in own if one.false_match_rate == 0.001
    ]
    assert found == [(0.6, True), (0.6, False), (0.6, False), (0.7, False)]
    context.db.engine.dispose()


@pytest.mark.parametrize("mode", ["embedded", "cluster"])
def test_stored_vectors_are_counted_by_their_makers(request, tmp_path, mode):
    rows = [(name, ROWS[name]) for name in ("domains", "uploads")]
    for version in (2, 10):
        job = {"id": f"j{version}", "number": version, "turn": version}
        own = {"version": version, "job_id": job["id"], "live": False}
        rows += [("jobs", ROWS["jobs"] | job), ("versions", ROWS["versions"] | own)]
    rows.append(("galleries", ROWS["galleries"] | {"version": 10}))
    for item, versions in enumerate([(2,), (10, 2), (2, 10)], 1):
        rows.append(("gallery_items", ROWS["gallery_items"] | {"id": item}))
        rows += [("gallery_vectors", {"item_id": item, "version": one, "vector": b""}) for one in versions]
    context = at_revision(request, tmp_path, mode, "0017", rows, "-makers")
    migrate(context.db)
    with context.db.read() as session:
        assert find_gallery(session, "g").tally == {"2": 1, "2 10": 2}
    context.db.engine.dispose()


@pytest.mark.parametrize("mode", ["embedded", "cluster"])
def test_a_database_of_the_first_schema_upgrades_with_its_rows(request, tmp_path, mode):
    context = at_revision(request, tmp_path, mode, "0001", ROWS.items())
    migrate(context.db)
    require_current_schema(context.db)
    assert get_model(context, 1).domains == ["a"], "rebuilding a table keeps the rows that refer to it"
    assert get_domain(context, "a").uploads[0].purged_at == THEN
    assert get_gallery(context, "g").item_count == 1
    with context.db.read() as session:
        assert (session.get(Memory, "m").style_key, session.get(Memory, "m").audit) == ("style", None)
    assert work(context, get_job(context, "j")).result["removed"] == {"items": 3}
    erased = work(context, erase(context, ErasureRequest(domain="a", person_id="ann")))
    assert erased.result["removed"]["id_records"] == 1
    context.db.engine.dispose()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["embedded", "cluster"])
def test_migrations_that_start_at_once_all_succeed(request, tmp_path, mode):
    servers = request.getfixturevalue("servers").environment("racing", 2) if mode == "cluster" else {}
    environment = {"REIDLOOP_HOME": str(tmp_path)} | servers
    subprocess.run(
        [sys.executable, "-c", MIGRATE_AT_THE_SIGNAL], env=clean_environment() | environment, check=True
    )
    db = open_context(environment).db
    require_current_schema(db)
    with db.read() as session:
        assert len(session.scalars(select(Installation)).all()) == 1
    db.engine.dispose()


def test_the_schema_of_a_newer_release_is_named_and_left_alone(tmp_path):
    db = open_context({"REIDLOOP_HOME": tmp_path}).db
    migrate(db)
    with db.write() as session:
        assert session.scalar(text("PRAGMA foreign_keys")), "a migration turns them off for itself alone"
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    for start in (migrate, require_current_schema):
        with pytest.raises(UnavailableError, match="schema 9999, from a newer release"):
            start(db)
