import io
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image, ImageFilter

from reidloop_engine.video.crops import MAX_CROPS, Passage, passages
from reidloop_engine.video.cutting import Journal
from reidloop_engine.video.frames import Frame, Sighting
from reidloop_engine.video.tracking import BATCH, FoundTracks
from tests.support.video import BOX, Scene, encode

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


@dataclass(frozen=True)
class Paths(Scene):
    """Each person has a function from the frame's number to their left side, or to None while hidden."""

    paths: tuple = ()

    def boxes(self, frame):
        lefts = {person: path(frame) for person, path in enumerate(self.paths, 1)}
        return {person: (left, 40, *BOX) for person, left in lefts.items() if left is not None}


def tracks_in(scene, notes=None):
    """Gives the first and last frame of each."""
    found = FoundTracks(scene.detect).people(frames_of(scene), [] if notes is None else notes)
    return sorted((one.first_frame, one.last_frame) for one in found)


def test_someone_who_is_hidden_for_a_moment_keeps_their_track():
    scene = Paths(frames=41, paths=(lambda n: None if 14 < n < 26 else 4 * n,))
    [(first, last)] = tracks_in(scene)
    assert (first, last > 35) == (1, True)


def test_whoever_comes_out_of_a_door_after_a_long_quiet_gets_a_new_track():
    scene = Paths(frames=430, paths=(lambda n: 2 * n if n < 20 else 2 * n - 740 if n > 400 else None,))
    assert [(first > 400, last > 400) for first, last in tracks_in(scene)] == [(False, False), (True, True)]


def test_the_head_of_someone_too_hidden_for_a_track_is_blurred():
    scene, crops = Paths(frames=9, paths=(lambda n: 20 + 4 * n,)), []
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (128, 192, 3), np.uint8))
    frames = [Frame(number, 0, 0, lambda: noise) for number in range(1, 10)]
    for count in (1, 2):

        def detect(frame, count=count):
            shifts = np.float32([[0, 0, 0, 0, 0], [0, 20, 0, -4, 0]])  # a child, who is all inside that box
            return scene.detect(frame) + shifts[:count]

        [passage] = FoundTracks(detect, None).people(frames, [])
        crops.append({one.jpeg for one in passage.crops()})
    assert not crops[0] & crops[1]


@pytest.mark.parametrize(
    ("size", "megapixels"), [((2560, 1440), 4), ((2560, 1440), None), ((3840, 128), 0.45)]
)
def test_small_people_are_followed_wherever_their_boxes_can_be_had(size, megapixels):
    scene = Paths(frames=9, paths=(lambda n: 20 + 4 * n if n > 1 else None,))

    def picture(number):
        whole = Image.new("RGB", size, (120, 120, 120))
        whole.paste(scene.picture(number))
        return whole

    frames = (Frame(n, 0, 0, lambda n=n: picture(n)) for n in range(1, 10))
    assert len([*FoundTracks(scene.detect, megapixels).people(frames, [])]) == 1


def test_a_track_ends_at_its_last_sure_box():
    scene = Paths(frames=30, paths=(lambda n: 4 * n,))

    def detect(frame):
        return scene.detect(frame) * np.float32([1, 1, 1, 1, 1 if frame.number <= 15 else 0.6])

    assert [one.last_frame for one in FoundTracks(detect).people(frames_of(scene), [])] == [15]


def test_two_who_meet_and_turn_back_keep_their_own_tracks():
    scene = Paths(frames=40, paths=(lambda n: 84 - 4 * abs(n - 20), lambda n: 92 + 4 * abs(n - 20)))
    found = FoundTracks(scene.detect).people(frames_of(scene), [])
    ends = [
        (one.crops()[0].box[0] < 88, one.crops()[-1].box[0] < 88, one.crops()[-1].frame > 30) for one in found
    ]
    assert sorted(ends) == [(False, False, True), (True, True, True)]


def test_a_thing_that_never_moves_is_nobody_and_someone_who_waits_is_somebody():
    thing, waiting, walking = (
        lambda n: 170,
        lambda n: 120 - 4 * max(0, n - 40),
        lambda n: 2 * n if n < 40 else None,
    )
    notes = []
    found = tracks_in(Paths(frames=60, paths=(thing, waiting, walking)), notes)
    assert [(first, last > 50) for first, last in found] == [(1, False), (1, True)]
    assert notes == ["tracks that never moved were left out as nobody (1)"]


def test_the_detector_is_asked_only_about_where_something_moved():
    scene, regions = Paths(frames=9, paths=(lambda n: 20 + 4 * n,)), {}

    def detect(look):
        regions[look.number] = look.region.tolist()
        return scene.detect(look)

    [*FoundTracks(detect).people(frames_of(scene), [])]
    assert regions.pop(1) == [0, 0, 192, 128]
    assert regions
    for number, (left, top, right, bottom) in regions.items():
        assert 0 < left < 20 + 4 * number < 36 + 4 * number < right < 100
        assert 25 < top < 40 < 80 < bottom < 95


def test_looks_that_are_planned_ahead_come_in_batches_and_give_the_same_people():
    batches = []

    def detect(look):
        batches.append([one.number for one in look.batched])
        return SCENE.detect(look)

    tracker = FoundTracks(detect)
    assert len([*tracker.people(tracker.in_batches(frames_of(SCENE)), [])]) == SCENE.people
    assert batches[:2] == [[*range(3, 2 * BATCH, 2)], []]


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
        follower = FoundTracks(scene.detect)
        tracemalloc.start()
        assert sum(bool(passage.crops()) for passage in passages(frames_of(scene), follower, [])) == people
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)  # imports what is needed on the way
    assert peak(18) < 1.15 * peak(5)
