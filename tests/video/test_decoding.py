import io

import av
import numpy as np
import pytest
from PIL import Image

from reidloop_engine.data.images import BACKGROUND
from reidloop_engine.video import decoding
from tests.support.files import saved
from tests.support.video import HEIGHT, WIDTH, Scene, encode

SCENE = Scene()
EVERYONE = {"gate/1": {1}, "gate/2": {2}, "gate/3": {3}}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gate.mp4", {}),
        ("gate.MOV", {"format": "mov", "rotation": 90}),
        ("gate.mp4", {"rotation": -90}),
        ("gate.mp4", {"rotation": 180}),
        ("gate.mp4", {"mirrored": True}),
        ("gate.mp4", {"mirrored": True, "rotation": 90}),
        ("gate.mp4", {"pixels": "yuv420p10le"}),
        ("gate.mkv", {"format": "matroska", "codec": "libx265"}),
        ("gate.avi", {"format": "avi"}),
        ("gate.mp4", {"format": "mpegts"}),
        ("gate.mp4", {"format": "h264"}),
        ("gate.264", {"format": "h264"}),
        ("gate.MTS", {"format": "mpegts", "x264": "tff=1"}),
        ("gate.asf", {"format": "asf"}),
        ("gate.flv", {"format": "flv"}),
        ("gate.mpg", {"format": "vob"}),
        ("gate.y4m", {"format": "yuv4mpegpipe", "codec": "rawvideo"}),
        ("gate.mp4", {"rate": 1}),
        ("gate.mp4", {"milliseconds": lambda index: index**2 + 10 * index}),
    ],
)
def test_any_ordinary_video_gives_each_person_upright(cut, name, options):
    found = cut({name: SCENE.video(**options), "gate.txt": SCENE.mot()})
    assert found.people() == EVERYONE
    assert [(track.first_frame, track.last_frame) for track in found.tracks] == [(1, 24), (9, 32), (17, 40)]
    assert (found.layout, found.warnings, found.rejected) == ("video", [], [])


@pytest.mark.parametrize(("name", "format"), [("gate.mkv", "matroska"), ("gate.avi", "avi")])
def test_a_video_cut_short_gives_what_it_has(cut, name, format):
    video = SCENE.video(format=format, rate=5)
    found = cut({name: video[: -len(video) // 4], "gate.txt": SCENE.mot()})
    assert found.people()["gate/1"] == {1}
    assert any(f"{name}: it seems to be cut short" in warning for warning in found.warnings)
    assert any("its MOT file goes on to frame 40" in warning for warning in found.warnings)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda video: b"", "the file is empty"),
        (lambda video: b"not a video" * 100, "cannot be decoded"),
        (lambda video: video[: len(video) // 2], "cut short before its index"),
        (lambda video: saved(Image.new("RGB", (64, 64)), "PNG"), "cannot be decoded"),
    ],
)
def test_a_video_that_cannot_be_decoded_is_named_and_the_rest_go_on(cut, damage, reason):
    found = cut(SCENE.footage("gate") | {"lobby.mp4": damage(SCENE.video())})
    assert found.people() == EVERYONE
    [rejected] = found.rejected
    assert rejected.path == "lobby.mp4"
    assert reason in rejected.reason


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(cut, tmp_path, monkeypatch, playlist):
    (tmp_path / "other.ts").write_bytes(SCENE.video(format="mpegts"))
    monkeypatch.chdir(tmp_path)
    found = cut({"gate.mp4": playlist.format(tmp_path / "other.ts").encode(), "gate.txt": SCENE.mot()})
    assert not found.rows
    assert "cannot be decoded" in found.rejected[0].reason


def test_frames_past_the_limit_are_refused(cut, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 1000)
    [rejected] = cut(SCENE.footage("gate")).rejected
    assert rejected.reason == "192x128 is more than the limit of 1,000 pixels"


def test_a_damaged_frame_shifts_no_later_one():
    video = bytearray(encode(SCENE.pictures(), format="avi", codec="png", pixels="rgb24"))
    third = [at for at in range(len(video)) if video.startswith(b"\x89PNG", at)][2]
    video[third + 16 : third + 24] = bytes(8)  # its width and height
    notes = []
    frames = {frame.number: frame.picture for frame in decoding.video_frames(io.BytesIO(video), notes)}
    assert notes == ["1 damaged frames were passed over"]
    assert frames.keys() == set(range(1, 41)) - {3}
    assert frames[30].tobytes() == SCENE.picture(30).tobytes()


@pytest.mark.parametrize(
    ("lower_alpha", "top"), [(255, BACKGROUND), (0, (200, 0, 0))], ids=["clear", "padding"]
)
def test_a_videos_transparent_pixels_stay_hidden(lower_alpha, top):
    pixels = np.full((16, 16, 4), (200, 0, 0, 0), np.uint8)
    pixels[8:, :, 3] = lower_alpha
    with av.open(video := io.BytesIO(), "w", "mov") as container:
        stream = container.add_stream("png", 1, width=16, height=16, pix_fmt="rgba")
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels, "rgba")), *stream.encode()])
    (frame,) = decoding.video_frames(video, [])
    assert [frame.picture.getpixel((0, row)) for row in (0, 15)] == [top, (200, 0, 0)]


def frames_of(video, rate=None):
    return list(decoding.video_frames(io.BytesIO(video), [], rate))


@pytest.mark.parametrize("format", ["mp4", "mpegts", "vob", "h264", "avi", "matroska"])
def test_seconds_count_from_the_first_frame_at_the_files_rate_or_the_given_one(format):
    video = SCENE.video(format=format, rate=10, x264="bframes=2")
    assert [one.seconds for one in frames_of(video)] == pytest.approx(np.arange(40) / 10, abs=1e-3)
    assert [one.seconds for one in frames_of(video, 4)] == pytest.approx(np.arange(40) / 4)


def test_a_pause_in_a_recording_counts_and_a_clock_that_starts_again_does_not():
    paused = SCENE.video(milliseconds=lambda index: 100 * index + 60_000 * (index >= 20))
    assert frames_of(paused)[20].seconds == pytest.approx(62)
    joined = frames_of(2 * SCENE.video(format="mpegts", rate=10))
    assert joined[-1].seconds == pytest.approx(7.9)


@pytest.mark.parametrize("tracked_width", [WIDTH // 2, WIDTH], ids=["as stored", "as shown"])
def test_wide_pixels_are_made_square(cut, tracked_width):
    video = encode((one.resize((WIDTH // 2, HEIGHT)) for one in SCENE.pictures()), pixel_shape=2)
    scale = tracked_width / WIDTH
    mot = "".join(
        f"{frame},{person},{left * scale + 1},{top + 1},{width * scale},{height}\n"
        for frame in range(1, 41)
        for person, (left, top, width, height) in SCENE.boxes(frame).items()
    )
    found = cut({"gate.mp4": video, "gate.txt": mot.encode()})
    assert found.people() == EVERYONE
    assert found.rows[0].origin.last.box == SCENE.boxes(24)[1]


def test_interlaced_frames_are_not_combed():
    woven = np.zeros((64, 64, 3), np.uint8)
    woven[0::2, 16:32], woven[1::2, 32:48] = 255, 255
    [frame] = frames_of(encode([Image.fromarray(woven)], x264="tff=1"))
    grey = np.asarray(frame.picture.convert("L"))
    assert grey.shape == (64, 64)
    assert grey[:, 18:30].min() > 230
    assert grey[:, 34:].max() < 25


def test_frames_after_a_change_of_size_are_scaled_to_the_first(cut):
    pictures = list(SCENE.pictures())
    larger = [one.resize((2 * WIDTH, 2 * HEIGHT)) for one in pictures[20:]]
    video = encode(pictures[:20], "h264") + encode(larger, "h264")
    assert cut({"gate.h264": video, "gate.txt": SCENE.mot()}).people() == EVERYONE
