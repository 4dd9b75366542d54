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
        re.sub(r"0\.[89],-1,-1,-1", ",0,", CLEAN),
        CLEAN.replace("-1,-1,-1", "person") + "2,8,50,21,30,60,0.8,traffic light\n",
        "Exported by a tracker\n# frame id x y w h\n" + CLEAN.replace(",", " "),
        "<frame>, <id>, <bb_left>, <bb_top>, <bb_width>, <bb_height>, <conf>, <x>, <y>, <z>\n" + CLEAN,
        "Bild;Spur;Links;Oben;Breite;Höhe\n" + CLEAN.replace(",", ";"),
        "frame,id,x1,y1,x2,y2\n1,7,10,20,40.5,80\n2,7,11,20,41.5,80\n",
        "frame,id,x_left,y_top,x_right,y_bottom\n1,7,10,20,40.5,80\n2,7,11,20,41.5,80\n",
        "frame,trk_id,x (center),y (center),bw,bh\n1,7,25.25,50,30.5,60\n2,7,26.25,50,30.5,60\n",
        "frame,id,width,height,det_y,det_x,det_h,det_w\n1,7,640,360,21,11,60,30.5\n2,7,640,360,21,12,60,30.5\n",
        CLEAN.replace("-1,-1,-1", "person").replace("person", "\uff50\uff45\uff52\uff53\uff4f\uff4e", 1),
        ",x0,y0,x1,y1,Track ID,Frame No\n0,10,20,40.5,80,7.0,1\n1,11,20,41.5,80,7.0,2\n",
        "frame_idx\tobject_id\tx_center\ty_center\tw\th\n1\t7\t25,25\t50\t30,5\t60\n2\t7\t26,25\t50\t30,5\t60\n",
        "x_min,y_min,x_max,y_max,class_id,confidence,tracker_id,class_name,frame_number\n"
        '10,20,40.5,80,3,,7,Person,1\n11,20,41.5,80,3,0.9,7,person,2\n1,2,90,50,0,0.9,8,"car, red",2\n',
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


def written(line):
    boxes = ((frame, *one) for frame in range(1, 41) for one in SCENE.boxes(frame).items())
    return "".join(f"{line(frame, person, *box)}\n" for frame, person, box in boxes).encode()


def test_an_empty_cell_shifts_nothing():
    notes = []
    rows = read(CLEAN + "3,,13,21,30,60,0.9,-1\n4,7,,21,30,60,9,-1\n" + "5,,,,,,\n" * 9, notes)
    assert rows[2:] == [(3, -1, 12, 20, 42, 80)]
    assert "the first being line 4" in notes[0]


@pytest.mark.parametrize("mot", ["gate.csv", "gate.tsv", "gate/gt/gt.txt", "gt/gt.txt"])
def test_a_videos_boxes_may_be_a_table_or_a_labelling_tools_export(cut, mot):
    found = cut({"gate.mp4": SCENE.video(), mot: SCENE.mot()})
    assert (found.people(), found.warnings) == ({"gate/1": {1}, "gate/2": {2}, "gate/3": {3}}, [])


def test_a_table_with_no_boxes_is_passed_over_aloud(cut):
    found = cut({"gate.mp4": SCENE.video(), "gate.csv": b"time,event\n09:00,motion\n"}, SCENE.detect)
    assert found.tracks
    assert "such as gate.csv" in found.warnings[0]


def test_the_labels_of_an_export_say_which_class_is_a_person(cut):
    mot = written(lambda f, n, x, y, w, h: f"{f},{n},{x + 1},{y + 1},{w},{h},1,{min(n, 2)},1.0")
    upload = {"gate.mp4": SCENE.video(), "gate/gt/gt.txt": mot}
    assert cut(upload | {"gate/gt/labels.txt": b"car\r\nPerson\r\n"}).people() == {
        "gate/2": {2},
        "gate/3": {3},
    }
    [rejected] = cut(upload | {"gate/gt/labels.txt": b"car\nbus\n"}).rejected
    assert "no class in labels.txt is a person ('car', 'bus')" in rejected.reason


@pytest.mark.parametrize(
    ("header", "line", "cause"),
    [
        ("", lambda f, n, x, y, w, h: f"{f},{n},{x},{y},{x + w},{y + h},-1", "look like two corners"),
        ("frame,id,x1,y1,x2,y2", lambda *row: ",".join(map(str, row)), "seem to have sizes"),
        (
            "",
            lambda f, n, x, y, w, h: f"1 {n} {f} {x} {y} {w} {h}",
            "every row of its MOT file has one frame",
        ),
        ("", lambda f, n, x, y, w, h: f"{n},{f},{x},{y},{w},{h}", "the id before the frame"),
        ("", lambda f, n, x, y, w, h: f"{f},{n},{x / 192},{y / 128},0.08,0.3", "shares of the frame"),
        (
            "",
            lambda f, n, x, y, w, h: f"{f},{n},{2 * x},{2 * y},{2 * w},{2 * h}",
            "outside the 192x128 frame",
        ),
        ("", lambda f, n, x, y, w, h: f"{f},{n},{x + w / 2},{y + 2 + h / 2},{w},{h}", "give their centres"),
        ("frame,id,foot_x,foot_y,w,h", lambda *row: ",".join(map(str, row)), "column footx does not fit"),
        ("frame,id,x,y,w,h", lambda *row: f"frame_{','.join(map(str, row))}", "line 2 of its MOT file"),
        ("", lambda f, n, x, y, w, h: f"{f},{n},0,{x},{y},{w},{h}", "a class or a confidence before"),
        (
            "",
            lambda f, n, x, y, w, h: f"{f},{n},{57 + f},{15 * n},{min(16, 40 - f)},30",
            "belong to a smaller one",
        ),
        ("", lambda f, n, x, y, w, h: f"{f},{x},{y},{w},{h},{n + 30}", "the id after the box"),
        ("time,id,x,y,w,h", lambda *row: ",".join(map(str, row)), "names no column frame"),
    ],
)
def test_boxes_that_cannot_belong_to_the_video_are_refused_and_never_cut(cut, header, line, cause):
    found = cut({"gate.mp4": SCENE.video(), "gate.txt": f"{header}\n".encode() + written(line)})
    assert list(found.saved) == ["manifest.csv"]
    assert cause in found.rejected[0].reason


@pytest.mark.parametrize(
    ("line", "doubt"),
    [
        (lambda f, n, x, y, w, h: f"{f // 4},{n},{x},{y},{w},{h}" * (f % 4 == 0), "ends at frame 10 of 40"),
        (lambda f, n, x, y, w, h: f"{f},{n},{x * 0.6},{y * 0.6},{w * 0.6},{h * 0.6}", "saw a smaller frame"),
    ],
)
def test_boxes_that_may_belong_to_other_frames_are_doubted_aloud(cut, line, doubt):
    assert doubt in cut({"gate.mp4": SCENE.video(), "gate.txt": written(line)}).warnings[0]
