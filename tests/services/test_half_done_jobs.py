"""The uploads and jobs that earlier releases left unfinished, through the migration to one path."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from sqlalchemy import select

from reidloop_engine.recipes.named import RECIPES
from reidloop_services.core.db.migrations import migrate, stored_schema
from reidloop_services.core.errors import ConflictError
from reidloop_services.erased.people import person_digest
from reidloop_services.galleries.tables import GalleryItem
from reidloop_services.jobs.service import get_job
from reidloop_services.models.recipes import dump_recipe
from reidloop_services.models.serving import ModelServer
from reidloop_services.ops.job_control import retry_job
from reidloop_services.privacy.erasure import erase
from reidloop_services.privacy.orphans import referenced_keys
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.sites.tables import Upload
from tests.services.test_upgrade import ROWS, at_revision
from tests.support.deployment import stored_keys
from tests.support.files import picture, pictures, zipped
from tests.support.jobs import work
from tests.support.learning import add_version
from tests.support.traces import traces, undeclared
from tests.support.video import Scene

LAST = "0031"  # of release 0.3.0
RECENTLY = datetime.now(UTC) - timedelta(days=1)
CROWD = pictures(f"{name}-Example/{shot}.jpg" for name in ("Ann", "Bea", "Cy") for shot in range(2))
OF_AN_UPDATE = ("ingest", "style", "train", "evaluate", "condense", "publish", "purge")


def job_rows(name, number, job, stages):
    """`stages` has what differs from a waiting stage, by each stage's name."""
    own = {"id": name, "number": number, "turn": number, "created_at": RECENTLY}
    return [("jobs", ROWS["jobs"] | own | job)] + [
        ("stages", ROWS["stages"] | {"job_id": name, "position": position, "name": stage} | differences)
        for position, (stage, differences) in enumerate(stages.items())
    ]


def import_rows(name, number, stages, state="queued", **request):
    job = {"kind": "import", "state": state, "gallery_id": "g", "request": {"gallery": "g"} | request}
    archive = {
        "job_id": name,
        "name": "archive",
        "stage": "import",
        "key": f"galleries/g/imports/{name}-archive",
    }
    return [*job_rows(name, number, job, stages | {"purge": {}}), ("artifacts", archive)]


def update_rows(done, upload, job=None, **request):
    asked = {"domain": "a", "recipe": dump_recipe(RECIPES[0]), "recipe_chosen": False} | request
    kept = {
        "purged_at": None,
        "archive_key": "domains/d/uploads/u/archive",
        "retained_until": RECENTLY + timedelta(days=7),
    }
    own = {"kind": "update", "domain_id": "d", "upload_id": "u", "request": asked} | (job or {})
    stages = {name: {"state": "succeeded"} if name in done else {} for name in OF_AN_UPDATE}
    return [
        ("domains", ROWS["domains"]),
        ("uploads", ROWS["uploads"] | kept | upload),
        *job_rows("j", 1, own, stages),
    ]


def stages_of(context, job_id):
    return {stage.name: stage.state for stage in get_job(context, job_id).stages}


@pytest.mark.parametrize("mode", ["embedded", "cluster"])
def test_imports_go_on_from_wherever_they_were_and_a_waiting_erasure_reaches_them(
    request, tmp_path, mode, monkeypatch
):
    tracks = b"path,camera,track_id\n1.jpg,yard,1\n2.jpg,yard,1"
    findings = json.dumps({"warnings": ["yard.mp4: it ends early."]}).encode()
    archives = {
        "begun": CROWD,
        "waiting": pictures(["Dee/0.jpg", "Eve/0.jpg"]),
        "cutting": Scene(people=2, frames=12).footage("gate"),
        "wascut": {
            "1.jpg": picture(8),
            "2.jpg": picture(9),
            "manifest.csv": tracks,
            "findings.json": findings,
        },
    }
    stopped = {"state": "cancelled"}
    rows = [
        ("galleries", ROWS["galleries"] | {"last_item_id": 0}),
        *import_rows("begun", 1, {"import": {"output": {"enrolled": 2}}}),
        *import_rows("waiting", 2, {"import": {}}, layout="queued-by-0.1"),
        *import_rows("cutting", 3, {"cut": stopped, "import": stopped}, "cancelled", whole_tracks=None),
        *import_rows(
            "wascut", 4, {"cut": {"state": "succeeded"}, "import": {}}, layout="manifest", whole_tracks=True
        ),
        *job_rows("erasure", 5, {"request": {"gallery": "g", "not_removed": []}}, {"erase": {}}),
        (
            "erasures",
            {
                "job_id": "erasure",
                "owner_id": "g",
                "removed": {},
                "person_digest": person_digest("g", "Ann-Example"),
            },
        ),
    ]
    context = at_revision(request, tmp_path, mode, LAST, rows)
    for name, files in archives.items():
        context.store.put_bytes(f"galleries/g/imports/{name}-archive", zipped(files))
    migrate(context.db)
    assert stored_keys(context) == referenced_keys(context)
    assert not undeclared(context)
    with context.db.read() as session:
        assert set(session.scalars(select(Upload.retained_until))) == {RECENTLY + timedelta(days=7)}

    assert work(context, get_job(context, "erasure")).result["removed"] == {"upload_images": 2}
    add_version(context)
    monkeypatch.setattr(ModelServer, "embed", lambda _, version, photos: np.full((len(photos), 4), 0.5))
    retry_job(context, "cutting")
    done = {name: work(context, get_job(context, name)) for name in archives}
    assert {job.state for job in done.values()} == {"succeeded"}
    assert [stage.name for stage in done["cutting"].stages] == ["unpack", "cut", "import", "purge"]
    assert "yard.mp4: it ends early." in done["wascut"].result["warnings"]
    with context.db.read() as session:
        items = session.scalars(select(GalleryItem).order_by(GalleryItem.id))
        assert [item.person_id or item.camera for item in items] == [
            *["Bea-Example"] * 2,
            *["Cy-Example"] * 2,
            "Dee",
            "Eve",
            "gate",
            "gate",
            "yard",
        ]
    assert not any("/imports/" in key for key in stored_keys(context))
    context.db.engine.dispose()


def test_an_import_that_the_first_release_began_stops_the_upgrade_and_nothing_changes(request, tmp_path):
    rows = import_rows("begun", 1, {"import": {"output": {"enrolled": 2}}}, layout="begun-by-0.1")
    context = at_revision(request, tmp_path, "embedded", LAST, rows)
    with pytest.raises(ConflictError, match=r"The import begun.* is half done"):
        migrate(context.db)
    assert stored_schema(context.db).found == LAST


def test_a_waiting_update_is_unpacked_and_cut(request, tmp_path):
    context = at_revision(request, tmp_path, "embedded", LAST, update_rows((), {}))
    context.store.put_bytes("domains/d/uploads/u/archive", zipped(Scene(people=2, frames=12).footage("gate")))
    migrate(context.db)
    work(context, get_job(context, "j"), until="ingest")
    assert [*stages_of(context, "j").items()][:2] == [("unpack", "succeeded"), ("cut", "succeeded")]


def test_an_erasure_finds_whom_the_first_release_read_under_the_spelling_of_today(request, tmp_path):
    """Today's detection would take these folders for tracks."""
    files = pictures(f"crops/person/{person}/{shot}.jpg" for person in range(6) for shot in range(2))
    report = {"layout": "folders", "people": 6, "cameras": 0, "warnings": [], "rejected": [], "errors": []}
    upload = {"report": report, "train_people": ["3", "Ana\u00a0B "]}
    rows = update_rows(OF_AN_UPDATE, upload, {"state": "succeeded"}, layout="begun-by-0.1")
    memory = {"memory_id": "m", "person_id": "Ana\u00a0B ", "key": "domains/d/memory/0.png"}
    context = at_revision(
        request, tmp_path, "embedded", LAST, [*rows, ("memories", ROWS["memories"]), ("memory_items", memory)]
    )
    context.store.put_bytes("domains/d/uploads/u/archive", zipped(files))
    migrate(context.db)
    removed = work(context, erase(context, ErasureRequest(domain="a", person_ids=["3", "Ana B"]))).result[
        "removed"
    ]
    assert (removed["upload_images"], removed["memory_images"]) == (2, 1)
    assert not traces(context, files["crops/person/3/0.jpg"], "Ana")


@pytest.mark.parametrize(("maps", "state"), [([], "queued"), (["maps"], "succeeded")])
def test_an_update_that_was_evaluated_without_maps_is_evaluated_again(request, tmp_path, maps, state):
    rows = update_rows(OF_AN_UPDATE[:5], {}, {"plan": {"parent": 1}})
    rows += [("artifacts", {"job_id": "j", "name": name, "stage": "evaluate", "key": name}) for name in maps]
    context = at_revision(request, tmp_path, "embedded", LAST, rows)
    migrate(context.db)
    assert (stages_of(context, "j")["evaluate"], stages_of(context, "j")["train"]) == (state, "succeeded")
