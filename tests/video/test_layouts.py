import io

import numpy as np
import pytest

from reidloop_engine.data.archives import File, open_source
from reidloop_engine.errors import DataError
from reidloop_engine.video.recordings import find_footage
from tests.support.files import person_folders, picture, saved, zipped
from tests.support.video import Scene

SCENE = Scene()


def footage_of(upload, layout=None):
    with open_source(io.BytesIO(zipped(upload))) as files:
        return find_footage(files, layout)


def frames(name, first=1):
    return {name.format(number): saved(one, "BMP") for number, one in enumerate(SCENE.pictures(), first)}


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("export/ch01_20260301_143000.ts", "ch01:ch01_20260301_143000"),
        ("all/2026-03-02/09/gate/00.10.mp4", "gate:2026-03-02/09/gate/00.10"),
        ("monday/gate.mp4 tuesday/gate.mp4", "gate:monday/gate gate:tuesday/gate"),
        ("gate.mp4 lobby.MKV", "gate: lobby:"),
        ("site/footage/gate.mp4 site/footage/lobby.mp4", "gate: lobby:"),
        ("footage/cam1.mp4 footage/cam2.mp4", "cam1: cam2:"),
        ("gate/a.mp4 gate/b.avi lobby.mov", "gate:a gate:b lobby:"),
        ("site/gate/march/1.mp4 site/lobby/1.mp4", "gate:march/1 lobby:1"),
        ("gate/monday.mp4 gate/tuesday.mp4", "gate:monday gate:tuesday"),
        ("gate/VID_20260301.mp4 gate/VID_20260302.mp4", "gate:VID_20260301 gate:VID_20260302"),
        ("all/gate_0900.mp4 all/lobby_0900.mp4", "gate_0900: lobby_0900:"),
        ("gate.avi gate.mp4", "gate: gate:gate (2)"),
    ],
)
def test_cameras_are_read_from_paths(paths, expected):
    recordings = footage_of(dict.fromkeys(paths.split(), b"")).recordings
    assert " ".join(f"{one.camera}:{one.name}" for one in recordings) == expected


def test_no_name_leads_out_of_the_folder_of_crops(cut):
    found = cut(SCENE.footage(" ../ ..", "gate"))
    assert len(found.tracks) == 6
    assert not any(part.startswith(".") for path in found.saved for part in path.split("/"))


def test_a_track_id_belongs_to_its_recording(cut):
    assert len(cut(SCENE.footage("gate/a", "gate/b", "lobby/a")).tracks) == 9


@pytest.mark.parametrize("first", [0, 1])
def test_frames_with_a_mot_file_beside_them(cut, first):
    upload = frames("gate/frame{}.bmp", first) | {"gate.txt": SCENE.mot(), "gate/frame2.bmp": b"damaged"}
    del upload["gate/frame5.bmp"]
    found = cut(upload)
    assert found.people() == {"gate/1": {1}, "gate/2": {2}, "gate/3": {3}}
    assert found.warnings[0].startswith("gate: 1 frames were passed over, such as gate/frame2.bmp")


@pytest.mark.parametrize("folder", ["", "MOT/train/walk-02/"])
def test_a_sequence_folder_is_a_camera(cut, folder):
    truth = SCENE.mot("1,1,1") + b"3,9,100,50,16,40,0,7,1\n"
    upload = frames("img1/{:06d}.bmp") | {"gt/gt.txt": truth, "det/det.txt": b"1,-1,1,1,50,50,2"}
    upload["seqinfo.ini"] = b"[Sequence]\r\nname=walk-02\r\n"
    found = cut({folder + path: content for path, content in upload.items()})
    assert found.people() == {"walk-02/1": {1}, "walk-02/2": {2}, "walk-02/3": {3}}
    assert (found.layout, found.warnings) == ("mot", [])


def test_crops_stay_crops_whatever_lies_among_them():
    assert footage_of(person_folders() | {"tour.mp4": b"", "p1/c1.txt": b"Seen at the gate."}) is None
    assert footage_of({"gate.mp4": b""}, "folders") is None


@pytest.mark.parametrize(("beside", "layout"), [({"gate.txt": b""}, None), ({}, "video")])
def test_labelled_crops_join_the_videos(beside, layout):
    footage = footage_of(person_folders() | {"gate.mp4": b""} | beside, layout)
    assert (len(footage.recordings), len(footage.listing.rows)) == (1, 40)


def test_thumbnails_and_misnamed_mot_files_are_passed_over_aloud():
    upload = {"gate/a.mp4": b"", "gate/a.jpg": picture(), "lobby/a.mp4": b"", "lobby/a.jpg": picture()}
    listing = footage_of(upload | {"gate/tracks.txt": b""}).listing
    assert not listing.rows
    assert "2 images beside the videos" in listing.warnings[0]
    assert "such as gate/tracks.txt" in listing.warnings[1]


def test_a_large_file_that_is_passed_over_is_named():
    unknown = {"yard.irf": np.random.default_rng(0).bytes(2**17), "yard.idx": b"1"}
    [warning] = footage_of({"gate.mp4": b""} | unknown).listing.warnings
    assert "1 large files were passed over: yard.irf." in warning
    with pytest.raises(DataError, match=r"passed over: yard\.irf"):
        footage_of(unknown, "video")


def test_a_pattern_of_cameras_alone_is_for_the_images_where_there_are_some():
    files = dict.fromkeys(["gate/a.mp4", "gate/b.mp4"], File(0, io.BytesIO))
    assert {one.camera for one in find_footage(files, pattern="{camera}/*").recordings} == {"gate"}
    files |= dict.fromkeys([f"yard/{number}.jpg" for number in range(9)], File(0, io.BytesIO))
    assert find_footage(files, pattern="{camera}/*") is None


def test_frames_have_seconds_only_at_a_known_rate(cut):
    upload = frames("gate/img1/{}.bmp") | {"gate/gt/gt.txt": SCENE.mot()}
    stated = upload | {"gate/seqinfo.ini": b"[Sequence]\r\nframeRate=10\r\n"}
    ends = [
        found.rows[0].origin.last.second for found in (cut(upload), cut(stated), cut(stated, frame_rate=2))
    ]
    assert ends == [None, 2.3, 11.5]


def test_a_folder_named_as_a_video_holds_no_frames():
    upload = {"gate.mp4": b"", "gate.txt": SCENE.mot(), "gate/1.jpg": picture(), "gate/2.jpg": picture()}
    assert [one.path for one in footage_of(upload).recordings] == ["gate.mp4"]


def test_a_named_layout_needs_its_files():
    with pytest.raises(DataError, match="The layout is 'video', but there is no MP4"):
        footage_of(person_folders(), "video")
