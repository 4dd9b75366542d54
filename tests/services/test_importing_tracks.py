"""Imports of tracks and of video. The network is left out, and what it is given is counted."""

import io
import threading
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from PIL import Image
from sqlalchemy import select

from reidloop_engine.data.archives import open_source
from reidloop_engine.data.images import BACKGROUND
from reidloop_engine.errors import DataError
from reidloop_engine.video.cutting import cut_footage
from reidloop_engine.video.recordings import find_footage
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.paging import Paging
from reidloop_services.galleries.items import list_items, read_crop
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.search import Filters
from reidloop_services.galleries.service import put_gallery
from reidloop_services.imports import stage
from reidloop_services.imports.job import ImportOptions, start_import
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Stage
from reidloop_services.models.serving import ModelServer
from reidloop_services.people.tracks import read_tracks, share_a_moment
from reidloop_services.privacy.erasure import delete_gallery, erase
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.uploads import cut
from tests.support.deployment import stored_keys
from tests.support.files import picture, saved, tarred, zipped
from tests.support.jobs import run, work
from tests.support.learning import add_version
from tests.support.modes import embedded_only
from tests.support.traces import traces, undeclared
from tests.support.video import Scene

SCENE = Scene()
MANIFEST = b"""path,person_id,camera,track_id,frame,captured_at
0.jpg,,gate,7,11,2026-03-01T12:00:05
1.jpg,,gate,8,12,
2.jpg,,gate,7,10,2026-03-01T13:00+01:00
3.jpg,Ann,yard,7,40,
4.jpg,,gate,,,
5.jpg,,yard,7,41,
"""
TRACKS = {f"{number}.jpg": picture(number) for number in range(6)} | {"manifest.csv": MANIFEST}


@pytest.fixture
def embedded(context, monkeypatch):
    """The size of each batch."""
    sizes = []

    def embed(_, version, photos):
        sizes.append(len(photos))
        return np.full((len(photos), 4), 0.5, np.float32)

    monkeypatch.setattr(ModelServer, "embed", embed)
    add_version(context)
    put_gallery(context, "g", GalleryOptions())
    return sizes


def start(context, files, **options):
    options = {"whole_tracks": True if "manifest.csv" in files else None} | options
    return start_import(context, "g", iter([zipped(files)]), reading=ImportOptions(**options))


def items(context):
    return list_items(context, "g", Filters(), Paging()).items


def labels(context):
    return [(one.person_id, one.camera, one.track_id) for one in items(context)]


def erase_ann(context):
    return work(context, erase(context, ErasureRequest(gallery="g", person_id="Ann")))


@embedded_only
def test_each_track_becomes_one_item_but_in_a_manifest_only_if_asked(context, embedded):
    result = work(context, start(context, TRACKS)).result
    assert (result["enrolled"], result["tracks"], result["items"]) == (6, 3, 4)
    assert labels(context) == [
        (None, "gate", "7"),
        (None, "gate", "8"),
        ("Ann", "yard", "7"),
        (None, "gate", None),
    ]
    first = items(context)[0]
    assert (first.captured_until - first.captured_at).total_seconds() == 5
    assert first.metadata == {"first_frame": 10, "last_frame": 11}

    by_image = work(context, start(context, TRACKS, whole_tracks=None)).result
    assert (by_image["items"], by_image["repeated"]) == (4, 2), "two images were items of their own before"
    assert [(one.track_id, one.metadata) for one in items(context)[4:6]] == [
        ("7", {"frame": 11}),
        ("7", {"frame": 10}),
    ]
    long = {f"hall/3/{number}.jpg": picture(number) for number in range(40)}
    assert work(context, start(context, long, layout="tracks")).result["items"] == 1
    assert (labels(context)[-1], embedded[-1]) == ((None, "hall", "3"), 16)


@embedded_only
def test_an_erasure_midway_takes_the_whole_track_and_nothing_is_enrolled_twice(
    context, embedded, monkeypatch
):
    enrol = stage.enrol

    def erasing_after_the_first(*arguments, **options):
        enrol(*arguments, **options)
        if len(embedded) == 1:
            erase_ann(context)

    monkeypatch.setattr(stage, "BATCH", 1)
    monkeypatch.setattr(stage, "enrol", erasing_after_the_first)
    work(context, start(context, TRACKS))
    assert labels(context) == [(None, "gate", "7"), (None, "gate", "8"), (None, "gate", None)]


def test_videos_are_cut_and_deleted_and_survive_the_erasure_of_someone_else(context, embedded, monkeypatch):
    monkeypatch.setattr(cut, "LazyDetector", lambda choice: SCENE.detect)
    footage = SCENE.footage("gate/monday") | {"yard.mp4": SCENE.video(), "hall.avi": b"no video"}
    ready = {
        "a.jpg": picture(1),
        "b.jpg": picture(2),
        "manifest.csv": b"path,person_id\na.jpg,Ann\nb.jpg,Bea",
    }
    job = start(context, footage | ready)
    assert erase_ann(context).result["removed"]["upload_images"] == 1, "before the videos are taken out"
    assert traces(context, footage["yard.mp4"], ready["a.jpg"]) == {footage["yard.mp4"]}
    run(work(context, job, until="unpack"))
    with context.db.read() as session:
        parts = session.scalars(select(Stage).filter_by(name="cut").order_by(Stage.part))
        assert [(one.output["video"], one.queue) for one in parts] == [
            ("gate/monday.mp4", "cpu"),
            ("hall.avi", "gpu"),
            ("yard.mp4", "gpu"),
        ]
    assert not undeclared(context)
    attempt = work(context, job, until="import")
    assert not traces(context, footage["yard.mp4"])
    run(attempt)

    done = work(context, job)
    assert [(one.name, one.state) for one in done.stages] == [
        (name, "succeeded") for name in ("unpack", "cut", "cut", "cut", "import", "purge")
    ]
    assert not any("/imports/" in key for key in stored_keys(context))
    assert [one["path"] for one in done.result["rejected"]] == ["hall.avi"]
    assert [one[:2] for one in labels(context)] == [("Bea", None)] + [(None, "gate")] * 3 + [
        (None, "yard")
    ] * 3
    second = next(one for one in items(context) if (one.camera, one.track_id) == ("gate", "2"))
    assert (second.metadata["recording"], second.metadata["last_frame"], second.captured_at) == (
        "monday",
        32,
        None,
    )


@embedded_only
@pytest.mark.parametrize("is_cut_first", [False, True], ids=["videos", "crops"])
def test_an_item_from_video_has_the_times_and_places_of_its_whole_track(context, embedded, is_cut_first):
    # The second person enters half hidden, so that the track begins before its first crop.
    mot = SCENE.mot("1,1,1").replace(b"9,2,5,45,16,40,1,1,1", b"9,2,5,45,16,40,1,1,0.1")
    upload = {"x_7_20260701_143000.ts": SCENE.video(format="mpegts"), "x_7_20260701_143000.csv": mot}
    options = {"pattern": "*_{camera}_{start}", "timezone": "Europe/London", "frame_rate": 10}
    if is_cut_first:
        with open_source(io.BytesIO(zipped(upload))) as files:
            footage, upload, options = find_footage(files, **options), {}, {}
            cut_footage(footage, files, None, upload.__setitem__)
    result = work(context, start(context, upload, **options)).result
    assert result["warnings"] == []
    assert result["recordings"] == [
        {"recording": "x_7_20260701_143000", "camera": "7", "start": "2026-07-01T14:30:00+01:00"}
    ]
    second = next(one for one in items(context) if one.track_id == "2")
    began = datetime(2026, 7, 1, 13, 30, tzinfo=UTC)
    assert [(time - began).total_seconds() for time in (second.captured_at, second.captured_until)] == [
        0.8,
        3.1,
    ]
    assert second.metadata == {
        "recording": "x_7_20260701_143000",
        "first_frame": 9,
        "last_frame": 32,
        "second": 0.8,
        "box": [*SCENE.boxes(9)[2]],
        "last_second": 3.1,
        "last_box": [*SCENE.boxes(32)[2]],
    }


@embedded_only
def test_a_crop_that_is_an_item_has_its_own_time_and_place(context, embedded):
    work(context, start(context, SCENE.footage("gate_20260301_143000"), whole_tracks=False))
    assert len(items(context)) > 3
    for one in items(context):
        frame, second = one.metadata["frame"], one.metadata["second"]
        assert (second, one.metadata["box"]) == (
            round((frame - 1) / 30, 3),
            [*SCENE.boxes(frame)[int(one.track_id)]],
        )
        assert one.captured_at == datetime(2026, 3, 1, 14, 30, tzinfo=UTC) + timedelta(seconds=second)


@embedded_only
def test_two_imports_of_a_video_named_as_its_camera_are_two_recordings(context, embedded):
    for scene in (SCENE, Scene(speed=3)):
        work(context, start(context, scene.footage("gate")))
    assert {one.metadata["recording"] for one in items(context)} == {"gate"}
    with context.db.read() as session:
        tracks = read_tracks(session)
    assert share_a_moment(tracks[:1], tracks[1:3])
    assert not share_a_moment(tracks[:3], tracks[3:6])


@embedded_only
def test_a_manifests_times_that_state_no_zone_are_in_the_given_one(context, embedded):
    work(context, start(context, TRACKS, timezone="America/New_York"))
    track = items(context)[0]
    assert (track.captured_at.isoformat(), track.captured_until.isoformat()) == (
        "2026-03-01T12:00:00+00:00",
        "2026-03-01T17:00:05+00:00",
    )
    with pytest.raises(InvalidError, match="no time zone 'Mars/Olympus'"):
        start(context, TRACKS, timezone="Mars/Olympus")


@embedded_only
def test_a_deleted_gallery_keeps_neither_its_videos_nor_their_names(context, embedded):
    footage = SCENE.footage("back-door", "lobby")
    run(work(context, start(context, footage), until="cut"))
    assert work(context, delete_gallery(context, "g")).state == "succeeded"
    assert not traces(context, "back-door", footage["lobby.mp4"])


@embedded_only
def test_an_erasure_before_an_import_begins_leaves_its_tracks_whole(context, embedded):
    files = {
        f"{name}/{camera}/7/{shot}.jpg": picture(shot)
        for name, camera in (("Ann", "a"), ("Bea", "b"))
        for shot in (1, 2)
    }
    job = start(context, files, pattern="{person}/{camera}/{track}/*")
    erase_ann(context)
    assert work(context, job).result["items"] == 1


@embedded_only
def test_a_video_that_gives_nothing_is_named_and_a_stray_one_hides_no_crops(context, embedded):
    job = start(context, {"hall.avi": b"no video", "hall.txt": SCENE.mot()})
    with pytest.raises(DataError, match="No video gave a crop"):
        work(context, job)
    assert get_job(context, job.id).result["rejected"][0]["path"] == "hall.avi"
    loose = {f"{name}.jpg": picture() for name in "abcd"} | {"clip.mp4": b"no video"}
    assert work(context, start(context, loose)).result["items"] == 4


@embedded_only
@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_tar_with_a_mot_file_is_imported_as_a_zip_is(context, embedded, mode):
    """The client sends every folder, and every video, as a tar."""
    job = work(context, start_import(context, "g", iter([tarred(SCENE.footage("gate"), mode)])))
    assert (job.state, sorted(item.track_id for item in items(context))) == ("succeeded", ["1", "2", "3"])


@embedded_only
def test_a_gallery_neither_keeps_nor_returns_transparent_pixels(context, embedded):
    put_gallery(context, "g", GalleryOptions(keep_images=True))
    clear = saved(Image.new("RGBA", (16, 32), (200, 0, 0, 0)), "PNG")
    shown = saved(Image.new("RGB", (16, 32), BACKGROUND), "PNG")
    work(context, start(context, {"0.png": clear}))
    (key,) = (key for key in stored_keys(context) if "/images/" in key)
    assert context.store.get(key) == shown
    context.store.put_bytes(key, clear)  # as an earlier release kept it
    assert read_crop(ModelServer(context), "g", items(context)[0].id) == (shown, "image/png")


@embedded_only
def test_a_crop_waits_for_its_turn_to_be_decoded(context, embedded, monkeypatch):
    put_gallery(context, "g", GalleryOptions(keep_images=True))
    work(context, start(context, {"0.jpg": picture()}))
    models, had_a_place = ModelServer(context), []
    turn = models._decoding[False] = threading.Semaphore()

    def decoding(content):
        had_a_place.append(not turn.acquire(blocking=False))
        return content

    monkeypatch.setattr("reidloop_engine.data.images.visible_only", decoding)
    read_crop(models, "g", items(context)[0].id)
    assert had_a_place == [True]
