"""Patterns, tracks and the spelling of ids, from the client to the stages."""

import hashlib

import pytest
from sqlalchemy import select, update

from reidloop import ApiError, Client
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.image_set import read_pack
from reidloop_engine.errors import DataError
from reidloop_services.core.objects import Trash
from reidloop_services.erased.people import Erased
from reidloop_services.galleries.tables import GalleryItem, StoredSegment
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.service import get_job
from reidloop_services.sites.tables import EvaluationSet
from tests.support.deployment import KEY
from tests.support.files import picture, pictures, write_folder
from tests.support.jobs import claim, run, work
from tests.support.learning import add_version
from tests.support.modes import embedded_only
from tests.support.respelling import migrate_again
from tests.support.video import Scene

BY_CAMERA = pictures(f"{camera}/{p}/1.jpg" for camera in ("gate", "yard") for p in (-1, *range(1, 7)))


@pytest.fixture
def client(api):
    with Client(str(api.base_url), KEY) as client:
        yield client


@pytest.fixture
def gallery(client, context):
    add_version(context)
    return client.put_gallery("g")["name"]


def finish(context, job):
    return work(context, get_job(context, job["id"]))


def ingest(context, job):
    attempt = Attempt(context, claim(context, get_job(context, job["id"]), "ingest"))
    run(attempt)
    return get_job(context, job["id"])


@embedded_only
def test_a_question_is_answered_on_the_retained_upload_and_erasure_follows_the_answer(
    client, context, tmp_path
):
    asked = ingest(context, client.upload(write_folder(BY_CAMERA, tmp_path), "a", recipe="quick"))
    assert "{camera}/{person}/*" in asked.error.detail

    job = client.update("a", recipe="quick", pattern="{camera}/{person}/*", unknown_id="-1")
    ingest(context, job)
    report = client.domain("a")["report"]
    assert (report["layout"], report["people"], report["cameras"]) == ("pattern", 6, 2)
    assert [one["person_id"] for one in report["examples"] if one["path"] == "gate/1/1.jpg"] == ["1"]

    client.cancel(job["id"])
    assert finish(context, client.erase("1", domain="a")).result["removed"]["upload_images"] == 2
    assert "1" not in [one["person_id"] for one in client.domain("a")["report"]["examples"]]
    ingest(context, client.update("a", recipe="quick"))
    assert client.domain("a")["report"]["people"] == 5


@embedded_only
@pytest.mark.parametrize("options", [{"pattern": "{who}/*"}, {"pattern": "{person}/*", "layout": "folders"}])
def test_a_faulty_pattern_is_refused_at_once(client, tmp_path, options):
    with pytest.raises(ApiError) as refused:
        client.upload(write_folder(BY_CAMERA, tmp_path), "a", **options)
    assert (refused.value.status, refused.value.code) == (422, "invalid_pattern")


@embedded_only
def test_a_sites_held_out_tracks_serve_its_later_footage(client, context, tmp_path):
    monday, tuesday = (GeneratedSite(day, people=5).write_tracks(tmp_path / str(day)) for day in (1, 2))
    ingest(context, client.upload(monday, "a", recipe="quick"))
    ingest(context, client.update("a", tuesday, recipe="quick"))
    reports = [upload["report"] for upload in client.domain("a")["uploads"]]
    assert [(one["tracks"], one["people"], one["splits"]["train"]) for one in reports] == [
        (10, 0, 18),
        (10, 0, 18),  # some are held out to judge this update
    ]
    with context.db.read() as session:
        (key,) = session.scalars(select(EvaluationSet.key).where(~EvaluationSet.is_new_footage))
    with context.store.open(key) as file:
        assert len(read_pack(file).by_track) == 4


@embedded_only
def test_an_import_asks_and_then_follows_its_pattern(client, context, gallery, tmp_path):
    write_folder(BY_CAMERA, tmp_path)
    with pytest.raises(DataError, match="Give a pattern"):
        finish(context, client.import_gallery(gallery, tmp_path))
    job = client.import_gallery(gallery, tmp_path, pattern="{camera}/{person}/*", unknown_id="-1")
    finish(context, client.erase("6", gallery=gallery))
    assert finish(context, job).result["examples"][-1]["path"] == "yard/5/1.jpg"
    items = [(one["camera"], one["person_id"]) for one in client.items(gallery)]
    assert items == [(camera, person) for camera in ("gate", "yard") for person in (None, *"12345")]


@embedded_only
def test_an_export_is_asked_about_and_then_read_by_its_pattern_zone_and_rate(
    client, context, gallery, tmp_path
):
    write_folder(Scene().footage("ch01_02-07-2026_143000"), tmp_path)
    with pytest.raises(DataError, match="may be 7 February 2026 or 2 July 2026"):
        finish(context, client.import_gallery(gallery, tmp_path))
    with pytest.raises(ApiError) as refused:
        client.import_gallery(gallery, tmp_path, frame_rate=-1)
    assert (refused.value.status, refused.value.code) == (422, "invalid_timing")

    options = {"pattern": "{camera}_{start:%d-%m-%Y_%H%M%S}", "timezone": "Europe/London", "frame_rate": 0.5}
    finish(context, client.import_gallery(gallery, tmp_path, **options))
    assert [(one["camera"], one["captured_at"]) for one in client.items(gallery)] == [
        ("ch01", f"2026-07-02T13:30:{second}Z") for second in ("00", "16", "32")
    ]
    job = get_job(context, client.upload(tmp_path, "a", recipe="quick", **options)["id"])
    run(work(context, job, until="ingest"))
    [read] = client.domain("a")["report"]["recordings"]
    assert (read["camera"], read["start"]) == ("ch01", "2026-07-02T14:30:00+01:00")


def test_spaces_make_no_second_person_and_stored_ids_stay_reachable(client, context, gallery):
    for person_id in ("Ana B", " Ana B\u00a0", "Ana\u00a0B", "stored before"):
        client.enrol(gallery, picture(), person_id=person_id, camera="gate ")
    with context.db.write() as session:
        before = update(GalleryItem).filter_by(person_id="stored before")
        session.execute(before.values(person_id="Ana\u00a0B\u00a0", camera=" gate"))
        numbers = dict.fromkeys(("last_item_id", "built_from", "item_count", "size", "checksum"), 0)
        gallery_id = session.scalar(select(GalleryItem.gallery_id))
        session.add(StoredSegment(gallery_id=gallery_id, version=1, to_wipe=[], key="old/index", **numbers))
    migrate_again(context)
    with context.db.read() as session:
        assert [*session.scalars(select(StoredSegment.key)), *session.scalars(select(Trash.key))] == [
            None,
            "old/index",
        ]

    filters = {"person_id": "Ana B ", "camera": "\u00a0gate"}
    assert [one["person_id"] for one in client.items(gallery, **filters)] == ["Ana B"] * 4
    assert len(client.search(gallery, picture(), **filters)["matches"]) == 4
    assert list(client.items(gallery, person_id=" ")) == []
    assert finish(context, client.erase("Ana\u00a0B", gallery=gallery)).result["removed"]["items"] == 4


def test_an_erasure_that_kept_a_no_break_space_still_binds():
    erased = Erased("site", {hashlib.sha256("site:Ana\u00a0B".encode()).hexdigest(): 7})
    assert [erased.erasure_of(one) for one in ("Ana\u00a0B", "Ana B ", "Ana")] == [7, 7, None]


@embedded_only
def test_a_labelled_evaluation_set_is_replaced_only_on_request(client, context, tmp_path):
    def evaluation_people():
        with context.db.read() as session:
            return set().union(*session.scalars(select(EvaluationSet.people).filter_by(is_new_footage=False)))

    def site(name, people):
        files = pictures(f"{name}-{one}/{camera}/1.jpg" for one in range(people) for camera in ("c1", "c2"))
        return write_folder(files, tmp_path / name)

    no_train_rows = pictures(
        f"{folder}/{person:04d}_c{camera}s1_000001_00.jpg"
        for person in (1, 2, 3)
        for camera, folder in enumerate(("query", "bounding_box_test"), 1)
    )
    tests_only = write_folder(no_train_rows, tmp_path / "tests")
    ingest(context, client.upload(site("first", 12), "a"))
    labelled = evaluation_people()
    with pytest.raises(ApiError, match="--replace-evaluation-set") as refusal:
        client.update("a", site("second", 12), train=False)
    assert (refusal.value.status, refusal.value.code) == (409, "evaluation_set_exists")
    assert "--replace-evaluation-set" in ingest(context, client.update("a", tests_only)).error.detail
    ingest(context, client.update("a", site("third", 12)))
    assert evaluation_people() == labelled != set()

    ingest(context, client.update("a", tests_only, replace_evaluation_set=True))
    assert evaluation_people() == {"0001", "0002", "0003"}
    ingest(context, client.update("a", site("fourth", 12), replace_evaluation_set=True))
    assert {person.partition("-")[0] for person in evaluation_people()} == {"fourth"}


@embedded_only
def test_video_cannot_be_deferred_and_no_job_is_made(client, tmp_path):
    folder = write_folder({"gate.mp4": b"video", "gate.txt": b"boxes"}, tmp_path)
    for path, options in ((folder, {"defer": True}), (folder / "gate.mp4", {"together": ["b"]})):
        with pytest.raises(ApiError, match="an update of their own"):
            client.upload(path, "a", **options)
    assert not list(client.jobs())
