import io
import re

import pytest
from PIL import Image

from reidloop_engine.data.archives import File
from reidloop_engine.errors import DataError
from reidloop_engine.video.mot_file import read_mot
from tests.support.video import Scene

CLEAN = "1,7,11,21,30.5,60,0.9,-1,-1,-1\n2,7,12,21,30.5,60,0.8,-1,-1,-1\n"
SCENE = Scene()


def read(text, notes=None):
    content = text if isinstance(text, bytes) else text.encode()
    rows = read_mot(File(len(content), lambda: io.BytesIO(content)), [] if notes is None else notes)
    return [(row["frame"], row["id"], *row["box"]) for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("\n", "\r").strip(),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        re.sub(r"[-\d.]+", r'"\g<0>"', CLEAN),
        re.sub(r"[-\d.]+", lambda number: f"{float(number[0]):.18e}", CLEAN),
        "Frame,Id,Left,Top,Width,Height,Conf,X,Y,Z\n" + CLEAN,
        "".join(reversed(CLEAN.splitlines(keepends=True))),
        re.sub(r",0\.\d,.*", "", CLEAN),
        re.sub(r"0\.[89],", "0,", CLEAN),
        re.sub(r"0\.[89],", "-1,", CLEAN),
        CLEAN.replace("-1,-1,-1", "-4.15,7.3,0"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(text):
    notes = []
    assert read(text, notes) == [(1, 7, 10, 20, 40.5, 80), (2, 7, 11, 20, 41.5, 80)]
    assert not notes


@pytest.mark.parametrize(
    ("endings", "kept"),
    [
        (["1,1,1", "0,1,1", "1,3,1", "0,7,0.5"], [0]),  # ground truth: a flag, a class, the visible share
        (["0,1,1", "0,7,1"], []),
        (["1,-1,-1,-1", "0,-1,-1,-1"], [0]),
        (["1,3,2,0", "1,12,1,0"], [0, 1]),  # a position on the ground
        (["0.9,0,-1", "0.9,1,-1", "0.8,2,-1"], [0]),  # COCO's classes
    ],
)
def test_only_the_people_who_are_not_to_be_ignored_are_read(endings, kept):
    text = "".join(f"1,{number},1,1,20,40,{ending}\n" for number, ending in enumerate(endings))
    assert [row[1] for row in read(text)] == kept


def test_frames_from_zero_and_a_broken_last_line_are_noted():
    notes = []
    assert [row[0] for row in read("0,1,1,1,9,9\n1,1,1,1,9,9\n2,1,1", notes)] == [1, 2]
    assert "the first being line 3" in notes[0]
    assert "counts frames from 0" in notes[1]


@pytest.mark.parametrize(
    "text", ["Recorded by the gate.\n", "1,1,nan,1,9,9\n", "1.5,1,1,1,9,9", b"\0\xff" * 5000]
)
def test_another_kind_of_file_is_refused_by_line(text):
    with pytest.raises(DataError, match="line 1 of its MOT file is not frame,id,left"):
        read(text)


def test_a_box_is_clipped_to_the_frame_and_dropped_when_mostly_outside(cut):
    mot = b"1,1,-3,3,20,40\n1,2,-30,50,40,40\n1,3,500,500,20,40\n1,4,100,50,0,0\n"
    found = cut({"gate.mp4": SCENE.video(), "gate.txt": mot})
    [(track, [crop])] = found.tracks.items()
    assert track.track_id == "1"
    assert Image.open(io.BytesIO(crop)).size == (16, 40)


def test_a_file_of_detections_is_tracked(cut):
    detections = re.sub(rb"(?m)^(\d+),\d+", rb"\1,-1", SCENE.mot("37.5,-1,-1,-1"))
    found = cut({"gate.mp4": SCENE.video(), "gate.txt": detections})
    assert found.people() == {"gate/1": {1}, "gate/2": {2}, "gate/3": {3}}


def test_an_empty_file_names_its_video(cut):
    found = cut({"gate.mp4": SCENE.video(), "gate.txt": b""})
    assert found.warnings == ["gate.mp4: its MOT file gives no usable box of a person."]
