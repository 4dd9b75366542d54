"""What each earlier release stored opens whole. Never make one of these homes again: add the next."""

import io
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from sqlalchemy import inspect, select, text

from reidloop_services.access.tables import AuditEntry
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.objects import empty_trash, store_is_ours
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Job
from reidloop_services.ops.backups.backup import back_up
from reidloop_services.ops.backups.format import stored_tables
from reidloop_services.ops.backups.restore import restore
from reidloop_services.privacy.orphans import referenced_keys, remove_orphans
from reidloop_services.privacy.registry import FEATURES
from reidloop_services.updates.job import UPDATE, Plan
from reidloop_services.updates.promotion import promote
from tests.releases.make_home import digest_of
from tests.support.deployment import configured, open_context, stored_keys
from tests.support.jobs import work

HOMES = Path(__file__).with_name("homes")
RELEASES = sorted({"0.1.0", *(path.name.removesuffix(".tar.xz") for path in HOMES.glob("*.tar.xz"))})
REWORDED = {"No audit has measured this memory. Each": "This memory has no privacy report. Each"}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("homes")
    for release in RELEASES:
        with tarfile.open(HOMES / f"{release}.tar.xz") as archive:
            archive.extractall(folder / release, filter="data")
    return folder


def link_or_copy(source, target):
    """Weights are large, and the store never changes a file in place."""
    return (os.link if source.endswith(".safetensors") else shutil.copy)(source, target)


@pytest.fixture(params=RELEASES)
def old(request, unpacked, tmp_path):
    """Its context, not yet migrated."""
    shutil.copytree(unpacked / request.param, tmp_path, copy_function=link_or_copy, dirs_exist_ok=True)
    return open_context({"REIDLOOP_HOME": tmp_path / "home"})


@pytest.fixture
def expected(old, tmp_path):
    recorded = (tmp_path / "expected.json").read_text()
    for before, since in REWORDED.items():
        recorded = recorded.replace(before, since)
    return json.loads(recorded)


def as_much_as(old, new):
    """`new` without the fields that were added since, and with the old numbers where they are close."""
    if isinstance(old, dict) and isinstance(new, dict):
        if "stages" in old and old["stages"][0]["name"] != "unpack":  # a waiting upload gains that stage
            new = new | {"stages": [one for one in new["stages"] if one["name"] != "unpack"]}
        if "overrides" in old:  # they are the differences from the named recipe, which has changed since
            new = new | {"overrides": [one for one in new["overrides"] if one in old["overrides"]]}
        return {name: as_much_as(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [*map(as_much_as, old, new)]
    return old if isinstance(old, float) and new == pytest.approx(old, abs=1e-4) else new


def check_answers(api, expected, folder, paths):
    for path in paths:
        assert as_much_as(expected["replies"][path], api.get(path).json()) == expected["replies"][path], path
    for path, digest in expected["files"].items():
        assert digest_of(api, path) == digest, path
    for path, reply in expected["searches"].items():
        # The default rate is a release's own, so the search names the one that was answered.
        rates = {name: reply[name] for name in ("false_match_rate", "false_alarm_rate") if reply.get(name)}
        rates = rates or {"false_match_rate": 0.001}  # the first release's only one
        found = api.post(path, files={"image": (folder / "query.jpg").read_bytes()}, data=rates).json()
        answer = {name: value for name, value in reply.items() if name != "note"}  # its words may change
        assert as_much_as(answer, found) == answer, path


def test_it_gives_the_answers_that_its_release_gave(old, expected, serve, tmp_path):
    migrate(old.db)
    assert store_is_ours(old)
    assert referenced_keys(old) <= stored_keys(old)
    check_answers(serve(configured(old, serving_runtime="onnx")), expected, tmp_path, expected["replies"])


def test_its_waiting_update_will_make_a_memory_of_nobody(old):
    migrate(old.db)
    with old.db.read() as session:
        recipes = [
            (job.state, UPDATE.request_of(job).recipe)
            for job in session.scalars(select(Job).where(UPDATE.jobs))
        ]
    assert [recipe.memory.is_of_people for state, recipe in recipes if state == "queued"] == [False]
    assert any(recipe.memory.is_of_people for _, recipe in recipes), "finished jobs say what they did"


@pytest.mark.parametrize("old", ["0.2.0"], indirect=True)
def test_its_audit_log_says_who_saw_images(old):
    migrate(old.db)
    with old.db.read() as session:
        assert set(session.scalars(select(AuditEntry.action).where(AuditEntry.saw_images))) == {"view_image"}


def stored_rows(context):
    """Each row, as its table's name and its primary key."""
    with context.db.read() as session:
        return {
            (table.name, *key)
            for table in stored_tables(session.connection())
            for key in session.execute(select(*table.primary_key))
        }


def test_the_upgrade_deletes_nothing_however_old_the_footage_is(old):
    with old.db.write() as session:
        session.execute(text("UPDATE uploads SET created_at = datetime(created_at, '-10 years')"))
        session.execute(text("UPDATE uploads SET purged_at = created_at WHERE purged_at IS NOT NULL"))
        columns = inspect(session.connection()).get_columns("evaluation_sets")
        if any(column["name"] == "default_retention_days" for column in columns):
            # The release set these deadlines itself, so they would be no fault of the upgrade.
            session.execute(text("UPDATE evaluation_sets SET default_retention_days = NULL"))
    rows, objects = stored_rows(old), stored_keys(old)
    migrate(old.db)
    assert not rows - stored_rows(old)

    for expire in (expire for feature in FEATURES for expire in feature.expiries):
        expire(old)
    empty_trash(old)
    remove_orphans(old, remove_orphans(old, set()))
    assert not objects - stored_keys(old)
    # Entries of the log have always expired, and these grow older with every run.
    assert {table for table, *_ in rows - stored_rows(old)} <= {"audit_entries"}


@pytest.mark.slow
def test_its_waiting_update_learns_on_and_its_versions_can_go_live(old, expected):
    migrate(old.db)
    (waiting,) = (job for job in expected["replies"]["/v1/jobs"]["items"] if job["state"] == "queued")
    done = work(old, get_job(old, waiting["id"]))
    memories = {site: expected["replies"][f"/v1/domains/{site}/memory"] for site in ("harbour", "station")}
    people = {
        (site, item["person_id"])
        for site in memories
        for item in memories[site]["items"]
        if item["person_id"]
    }
    assert (done.state, done.stages[3].details["replayed_people"]) == ("succeeded", len(people))
    with old.db.read() as session:
        replayed = Plan.of(session.get_one(Job, done.id)).domains
    assert [one.domain for one in replayed if one.memory_id] == [*memories]
    for version in (one["version"] for one in expected["replies"]["/v1/models"]["items"] if not one["live"]):
        assert work(old, promote(old, version)).result["promoted"]


@pytest.mark.slow
def test_a_backup_of_its_schema_restores_onto_a_cluster(old, expected, serve, servers, tmp_path, request):
    content = io.BytesIO()
    back_up(old, content)
    content.seek(0)
    name = f"from-{request.node.callspec.id.replace('.', '-')}"
    cluster = open_context({"REIDLOOP_HOME": tmp_path / "unused"} | servers.environment(name, 3))
    assert len(restore(cluster, content).failed_jobs) == 1
    unchanged = expected["replies"].keys() - {"/v1/domains", "/v1/jobs"}  # those show the purged uploads
    check_answers(serve(configured(cluster, serving_runtime="onnx")), expected, tmp_path, unchanged)
    cluster.db.engine.dispose()
