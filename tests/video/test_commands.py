import csv
import io
import tarfile
from datetime import datetime, timedelta

import pytest

from reidloop import uploads
from reidloop.errors import ReidloopError
from reidloop_engine.video.cutting import NO_CROPS
from tests.support.commands import run
from tests.support.files import read_folder, write_folder
from tests.support.video import Scene

SCENE = Scene(people=6, frames=64)


@pytest.fixture
def footage(tmp_path):
    return write_folder(SCENE.footage("gate", "lobby") | {"yard.avi": b"not a video"}, tmp_path / "footage")


def test_crops_writes_what_check_makes_of_the_videos(footage, tmp_path):
    out = tmp_path / "crops"
    made = run("crops", *sorted(footage.iterdir()), "--out", out, "--json", environment={})
    assert (made["cameras"], made["tracks"], made["rejected"][0]["path"]) == (2, 12, "yard.avi")
    tiny = ("--recipe", "quick", "--set", "network.transformer_blocks=1")
    of_crops, of_videos = (run("check", path, *tiny, "--json", environment={}) for path in (out, footage))
    assert min(of_crops.pop("eta_seconds"), of_videos.pop("eta_seconds")) > 0
    assert (of_videos["layout"], of_videos["tracks"], of_videos["people"]) == ("video", 12, 0)
    assert of_videos["images"] == made["images"] == len(read_folder(out)) - 1
    assert of_videos == of_crops | {"layout": "video", "rejected": made["rejected"]}
    with pytest.raises(ReidloopError, match="is not empty"):
        run("crops", footage, "--out", out, environment={})


def test_crops_takes_several_videos_as_one_camera(footage, tmp_path):
    made = run("crops", footage, "--out", tmp_path / "out", "--camera", "door", "--json", environment={})
    assert (made["cameras"], made["tracks"]) == (1, 12)


def test_crops_gives_each_its_time_across_a_change_of_the_clocks(tmp_path):
    export = write_folder(SCENE.footage("x_7_20260329_005958"), tmp_path / "export")
    options = (
        "--pattern",
        "*_{camera}_{start}",
        "--timezone",
        "Europe/London",
        "--frame-rate",
        "10",
        "--json",
    )
    made = run("crops", export, "--out", tmp_path / "out", *options, environment={})
    read = [{"recording": "x_7_20260329_005958", "camera": "7", "start": "2026-03-29T00:59:58+00:00"}]
    assert (
        made["recordings"] == run("check", export, *options, environment={}, status=1)["recordings"] == read
    )
    with (tmp_path / "out/manifest.csv").open() as manifest:
        crops = list(csv.DictReader(manifest))
    start = datetime.fromisoformat(read[0]["start"])
    for crop in crops:
        frame = int(crop["frame"])
        assert datetime.fromisoformat(crop["captured_at"]) == start + timedelta(seconds=(frame - 1) / 10)
        assert tuple(map(int, crop["box"].split())) == SCENE.boxes(frame)[int(crop["track_id"])]
    assert len(crops) == made["images"] > 0


def test_the_commands_show_the_camera_and_start_that_they_read(tmp_path):
    export = write_folder(Scene(people=1).footage("ch01_20260701_143000"), tmp_path / "export")
    for command, status in ((("check",), 1), (("crops", "--out", tmp_path / "out"), 0)):
        shown = run(*command, export, "--timezone", "Europe/London", environment={}, status=status)
        assert "Read ch01_20260701_143000 as: camera ch01, from 2026-07-01 14:30:00+01:00" in shown


def test_footage_with_no_crop_fails_and_names_the_video(footage, tmp_path):
    report = run("check", footage / "yard.avi", "--json", environment={}, status=1)
    assert (report["errors"], report["rejected"][0]["path"]) == ([NO_CROPS], "yard.avi")
    with pytest.raises(ReidloopError, match="No video gave a crop"):
        run("crops", footage / "yard.avi", "--out", tmp_path / "out", environment={})


def test_a_video_is_packed_with_its_mot_file_a_chunk_at_a_time(footage, monkeypatch):
    monkeypatch.setattr(uploads, "CHUNK_BYTES", 1000)
    chunks, expected = list(uploads.stream(footage / "gate.mp4")), io.BytesIO()
    with tarfile.open(fileobj=expected, mode="w|") as tar:  # as 0.1 packed, so that its transfers resume
        for name in ("gate.mp4", "gate.txt"):
            member = tarfile.TarInfo(name)
            member.size = (footage / name).stat().st_size
            tar.addfile(member, io.BytesIO((footage / name).read_bytes()))
    assert b"".join(chunks) == expected.getvalue()
    assert max(map(len, chunks[:-1])) < 3000
