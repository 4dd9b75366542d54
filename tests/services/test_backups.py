import io
import json
import stat
import tarfile
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
from sqlalchemy import select, update

from reidloop import ReidloopError
from reidloop_services.access.keys import authenticate, create_key
from reidloop_services.access.roles import SETTINGS_ADMIN
from reidloop_services.access.schemas import KeyOptions
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.errors import ConflictError, InvalidError, UnavailableError
from reidloop_services.core.objects import empty_trash, require_finished_restore, store_is_ours
from reidloop_services.core.paging import Paging
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.idempotency import caller_key
from reidloop_services.jobs.service import get_job
from reidloop_services.ops.backups import format
from reidloop_services.ops.backups.backup import back_up
from reidloop_services.ops.backups.erasures import Applied, parse_erasures
from reidloop_services.ops.backups.format import is_left_out
from reidloop_services.ops.backups.restore import restore
from reidloop_services.ops.job_control import retry_job
from reidloop_services.ops.schema import metadata
from reidloop_services.privacy.erasure import delete_domain, delete_gallery, erase, list_erasures
from reidloop_services.privacy.orphans import referenced_keys
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.sites.schemas import UpdateOptions
from reidloop_services.sites.tables import EvaluationSet
from reidloop_services.updates.promotion import promote
from reidloop_services.updates.submit import update_domain
from tests.support.commands import run
from tests.support.deployment import open_context, stored_keys
from tests.support.files import person_folders, zipped
from tests.support.jobs import accept, claim, work
from tests.support.lineage import add_items, add_learned_version, marked
from tests.support.modes import both_modes, embedded_only
from tests.support.traces import traces


@pytest.fixture
def target(tmp_path):
    return open_context({"REIDLOOP_HOME": tmp_path / "target"})


def backed_up(context):
    content = io.BytesIO()
    assert back_up(context, content).missing == []
    return content.getvalue()


def everything(context):
    with context.db.read() as session:
        tables = {
            name: session.execute(select(table).order_by(*table.primary_key)).all()
            for name, table in metadata.tables.items()
            if not is_left_out(name)
        }
    return tables, {key: context.store.get(key) for key in stored_keys(context)}


def erased(context, **whom):
    return work(context, erase(context, ErasureRequest(**whom)))


def exported(context):
    listed = [
        entry.model_dump(mode="json") for entry in list_erasures(context, Paging(), SETTINGS_ADMIN).items
    ]
    return parse_erasures(json.dumps({"format": 1, "erasures": listed}).encode())


@embedded_only
def test_an_embedded_home_moves_to_a_cluster_and_back_whole(context, servers, target, tmp_path):
    for site in ("a", "b", "a"):
        add_learned_version(context, site)
    *_, last = add_items(context, "lobby", "Zoë", None, "last")
    erased(context, gallery="lobby", person_id="last")
    key = create_key(context, KeyOptions(name="desk", role="search", galleries=["lobby"]))
    cluster = open_context({"REIDLOOP_HOME": tmp_path} | servers.environment("restored", 3))
    migrate(cluster.db)  # as the chart's job does

    restore(cluster, io.BytesIO(backed_up(context)))
    restore(target, io.BytesIO(backed_up(cluster)))
    assert everything(context) == everything(cluster) == everything(target)
    for restored in (cluster, target):
        assert store_is_ours(restored)
        assert authenticate(restored, key.key.encode()).galleries == ("lobby",)
        assert add_items(restored, "lobby", "next") == [last + 1]
        assert work(restored, promote(restored, 3)).state == "succeeded"
    assert not store_is_ours(replace(target, store=context.store)), "it would remove that store's objects"
    with pytest.raises(ConflictError, match="needs an empty installation"):
        restore(cluster, io.BytesIO(backed_up(context)))
    cluster.db.engine.dispose()


@embedded_only
def test_raw_data_stays_out_and_an_unfinished_update_asks_for_its_upload(context, target):
    add_learned_version(context, "unkept")
    with context.db.write() as session:
        session.execute(update(EvaluationSet).values(keep=False))
    files = person_folders()
    job = work(context, accept(context, "new", files), until="style").job
    promotion = promote(context, 1)
    claim(context, promotion, "publish")
    raw = [files["p0/c1/0.jpg"], files["p5/c1/0.jpg"], marked("photograph", "unkept-cy")]
    assert traces(context, *raw) == set(raw)

    content = backed_up(context)
    assert not any(image in content for image in raw)
    assert b"/uploads/" not in content
    assert restore(target, io.BytesIO(content)).failed_jobs == [job.id]
    assert stored_keys(target) == referenced_keys(target)
    assert "reidloop update" in get_job(target, job.id).error.detail
    with pytest.raises(ConflictError, match="Upload the site again"):
        retry_job(target, job.id)
    work(target, update_domain(target, "new", UpdateOptions(), iter([zipped(files)])), until="style")
    assert work(target, promotion).state == "succeeded"


@both_modes
def test_a_backup_is_of_one_moment_while_objects_come_and_go(context, target, monkeypatch):
    add_learned_version(context, "a")
    add_items(context, "lobby", "stays", "goes")
    open_object = context.store.open

    def change_meanwhile(key):
        monkeypatch.undo()
        erased(context, gallery="lobby", person_id="goes")
        erased(context, domain="a", person_id="a-cy")
        add_items(context, "lobby", "comes")
        return open_object(key)

    monkeypatch.setattr(context.store, "open", change_meanwhile)
    restore(target, io.BytesIO(backed_up(context)))
    assert everything(target) == everything(context)


@pytest.mark.parametrize(
    "_idle_environment", ["embedded", pytest.param("cluster", marks=pytest.mark.slow)], indirect=True
)
def test_erasures_since_the_backup_are_applied_again(context, target, tmp_path):
    for site in ("a", "deleted"):
        add_learned_version(context, site)
    add_items(context, "lobby", "returned")
    erased(context, gallery="lobby", person_id="returned")
    _, by_item, *_ = add_items(context, "lobby", "by id", "by item", "stays", "returned")
    add_items(context, "closed", "inside")
    content = backed_up(context)

    erased(context, gallery="lobby", person_id="by id")
    erased(context, gallery="lobby", item_ids=[by_item])
    for person_id in ("a-ann", "a-cy"):
        erased(context, domain="a", person_id=person_id)
    work(
        context, update_domain(context, "a", UpdateOptions(), iter([zipped(person_folders())])), until="style"
    )
    erased(context, domain="a", person_id="p3")  # of footage that the backup never saw
    add_learned_version(context, "later")
    erased(context, domain="later", person_id="later-ann")
    delete_gallery(context, "closed")
    delete_domain(context, "deleted")

    done = restore(target, io.BytesIO(content), exported(context))
    assert done.erasures == Applied(repeated=6, found_nothing=2, in_the_backup=1, later_sites=["later"])
    stays = {"stays", marked("crop", "returned"), marked("memory", "a-bea"), marked("photograph", "a-di")}
    assert traces(target, *stays, "by id", "by item", "a-ann", "a-cy", "inside", "deleted-") == stays
    assert {entry.job.state for entry in exported(target).erasures} == {"succeeded"}
    assert stored_keys(target) == referenced_keys(target)

    add_items(target, "lobby", "by id")
    second = open_context({"REIDLOOP_HOME": tmp_path / "second"})
    assert restore(second, io.BytesIO(backed_up(target)), exported(context)).erasures == Applied(
        in_the_backup=9
    )
    again = update_domain(second, "a", UpdateOptions(), iter([zipped(person_folders())]))
    work(second, again, until="style")
    empty_trash(second)
    assert not traces(second, person_folders()["p3/c1/0.jpg"])


@embedded_only
def test_erasures_and_keyed_uploads_that_the_backup_caught_unfinished_are_seen_through(context, target):
    def send(installation):
        body = iter([zipped(person_folders())])
        return update_domain(installation, "a", UpdateOptions(), body, caller_key(None, "once"))

    add_learned_version(context, "a")
    failed = erase(context, ErasureRequest(domain="a", person_id="a-cy"))
    scheduler.report_failure(
        context, claim(context, failed, "erase"), "attempts_exhausted", "The store is down."
    )
    first = send(context)
    erase(context, ErasureRequest(domain="a", person_id="p3"))  # only the archive shows them

    restore(target, io.BytesIO(backed_up(context)))
    assert not traces(target, marked("photograph", "a-cy"))
    again = send(target)
    assert again.id != first.id
    work(target, again, until="style")
    empty_trash(target)
    assert not traces(target, person_folders()["p3/c1/0.jpg"])


@embedded_only
def test_a_damaged_backup_is_refused_and_a_stopped_restore_can_be_run_again(context, target, monkeypatch):
    add_learned_version(context, "a")
    content = backed_up(context)
    manifest = format.Manifest.model_validate_json(next(format.members(io.BytesIO(content)))[1].read())

    def written(name, **changes):
        file = io.BytesIO()
        writer = format.Writer(file, manifest.model_copy(update=changes))
        writer.add(name, io.BytesIO(b"{}"))
        writer.finish()
        return file.getvalue()

    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        before_checksum = tar.getmember(format.CHECKSUM).offset
    for faulty, cause in (
        (b"", "not a whole backup"),
        (zipped({"a": b"b"}), "not a whole backup"),
        (written(format.COUNTERS, format=2), "newer release"),
        (written(format.COUNTERS, revision="9999"), "newer release"),
        (written("objects/models/../outside"), "it holds"),
        (content[: len(content) // 3], "not a whole backup"),
        (content[:before_checksum], "ends early"),
        (content.replace(b"a-ann", b"a-amm"), "checksum"),
    ):
        with pytest.raises(InvalidError, match=cause):
            restore(target, io.BytesIO(faulty))
    with pytest.raises(InvalidError, match="--export"):
        parse_erasures(b"[]")

    monkeypatch.setattr("reidloop_services.ops.backups.restore.apply_erasures", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        restore(target, io.BytesIO(content))
    monkeypatch.undo()
    with pytest.raises(UnavailableError, match="has not finished"):
        require_finished_restore(target.store)
    with pytest.raises(ConflictError, match="the database has"):
        restore(replace(target, db=context.db), io.BytesIO(content))
    restore(target, io.BytesIO(content))
    require_finished_restore(target.store)
    assert everything(target) == everything(context)


@embedded_only
def test_a_restore_without_erasures_asks_before_it_writes(context, environment, tmp_path, monkeypatch):
    add_learned_version(context, "a")
    file, home = tmp_path / "backup.tar", tmp_path / "elsewhere"
    run("backup", file, environment=environment)
    restore_it = partial(run, "restore", environment={"REIDLOOP_HOME": home})
    for source, typed in ((file, None), ("-", file.read_bytes())):
        with pytest.raises(ReidloopError, match=r"--erasures FILE.*--yes"):
            restore_it(source, typed=typed)

    monkeypatch.setattr(
        "reidloop_host.upkeep.sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True))
    )
    assert "brings back whoever was erased" in restore_it(file, typed="\n", status=1)
    assert not home.exists()
    restore_it(file, typed="y\n")
    assert everything(open_context({"REIDLOOP_HOME": home})) == everything(context)


@embedded_only
def test_the_commands_write_a_private_file_and_report_a_lost_object(context, environment, tmp_path):
    lost = add_learned_version(context, "a").weights_key
    file, elsewhere = tmp_path / "backup.tar", {"REIDLOOP_HOME": tmp_path / "elsewhere"}
    assert run("backup", file, "--json", environment=environment)["objects"] == 5
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with pytest.raises(ReidloopError, match="exists"):
        run("backup", file, environment=environment)
    with pytest.raises(ReidloopError, match="is empty"):
        run("backup", tmp_path / "none.tar", environment=elsewhere)
    assert "Without --erasures" in run(
        "restore", "-", "--yes", environment=elsewhere, typed=file.read_bytes()
    )
    assert everything(open_context(elsewhere)) == everything(context)

    context.store.delete([lost])
    with pytest.raises(ReidloopError, match=lost):
        run("backup", tmp_path / "short.tar", environment=environment)
    assert {path.name for path in tmp_path.glob("*.tar*")} == {"backup.tar", "short.tar"}
