import io
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageFilter

from reidloop_engine.errors import TrackerError
from reidloop_engine.video.crops import MAX_CROPS, Passage, passages
from reidloop_engine.video.cutting import Journal, built_in_tracker
from reidloop_engine.video.frames import Frame, Sighting
from tests.support.video import Scene, encode

SCENE = Scene()


def counting(scene, asked):
    def detect(frame):
        asked.append(frame.number)
        return scene.detect(frame)

    return detect


def frames_of(scene):
    return (Frame(n, 0, 0, lambda n=n: scene.picture(n)) for n in range(1, scene.frames + 1))


def test_video_alone_is_detected_and_tracked(cut):
    found = cut({"gate.mp4": SCENE.video()}, SCENE.detect)
    assert found.people() == {"gate/1": {1}, "gate/2": {2}, "gate/3": {3}}
    assert all(3 <= len(crops) <= MAX_CROPS for crops in found.tracks.values())


def test_a_track_that_passes_to_someone_else_is_ended_there(cut):
    scene = Scene(people=1, walk=40, speed=1)
    swapped = (Image.merge("RGB", one.split()[::-1]) for one in list(scene.pictures())[20:])  # red to blue
    video = encode([*list(scene.pictures())[:20], *swapped])
    assert cut({"gate.mp4": video}, scene.detect).people() == {"gate/1": {1}, "gate/2": {3}}


def test_looks_follow_real_movement_whatever_rate_is_stated(cut):
    gaps = {}
    for speed in (0.5, 4):
        scene, asked = Scene(people=1, walk=40, speed=speed), []
        assert cut({"gate.mp4": scene.video(rate=30)}, counting(scene, asked)).people() == {"gate/1": {1}}
        gaps[speed] = asked[-1] - asked[-2]
    assert gaps == {0.5: 8, 4: 2}


def test_a_still_scene_is_looked_at_once_and_named(cut):
    empty, asked = Scene(people=0), []
    found = cut({"gate.mp4": empty.video()}, counting(empty, asked))
    assert asked == [1]
    assert found.warnings == ["gate.mp4: nobody was found in it."]


def test_a_journal_resumes_with_the_same_crops_and_no_second_detection(cut):
    upload, file, first, second = {"gate.mp4": SCENE.video()}, io.BytesIO(), [], []
    whole = cut(upload, Journal(file, counting(SCENE, first)))
    half = io.BytesIO()
    journal = Journal(half, SCENE.detect)
    for frame in frames_of(SCENE):
        if frame.number in first[:9]:
            journal(frame)
    half.seek(0)
    assert cut(upload, Journal(half, counting(SCENE, second))).saved == whole.saved
    assert second == first[9:]
    assert half.getvalue() == file.getvalue()


def test_the_sharp_and_whole_crops_are_kept_from_all_along_the_track():
    scene, passage = Scene(people=1, walk=160, speed=1, frames=160), Passage(1, 1)
    for frame in frames_of(scene):
        if frame.number % 3 == 0:
            frame.picture = frame.picture.filter(ImageFilter.GaussianBlur(2))
        passage.see(frame, Sighting(1, scene.detect(frame)[0, :4], 0.5 if frame.number % 3 == 1 else 1))
    kept = [crop.frame for crop in passage.crops()]
    assert {number % 3 for number in kept} == {2}
    assert min(kept) < 40
    assert max(kept) > 120
    assert 4 <= len(kept) <= MAX_CROPS


def test_someone_who_stands_still_gets_few_crops():
    passage, picture = Passage(1, 1), SCENE.picture(1)
    for number in range(1, 100):
        passage.see(Frame(number, 0, 0, lambda: picture), Sighting(1, np.float32([4, 2, 20, 42]), 1))
    assert len(passage.crops()) == 3


def test_memory_does_not_grow_with_length():
    def peak(people):
        scene = Scene(people=people, frames=8 * people + 16)
        follower = built_in_tracker(scene.detect)
        tracemalloc.start()
        assert sum(bool(passage.crops()) for passage in passages(frames_of(scene), follower, [])) == people
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)  # imports what is needed on the way
    assert peak(18) < 1.15 * peak(5)


def test_missing_system_libraries_are_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "reidloop_engine.video.tracking", None)
    with pytest.raises(TrackerError, match="apt-get install libgl1"):
        built_in_tracker(SCENE.detect)
