"""Cameras and starts from paths, as recorders, phones and FFmpeg write them."""

import io
import re
from datetime import datetime
from itertools import product

import pytest

from reidloop import uploads
from reidloop_engine.data.archives import File
from reidloop_engine.data.listing import VIDEO_SUFFIXES
from reidloop_engine.errors import DataError
from reidloop_engine.video.recordings import TRACKER_SUFFIXES, find_footage


def footage(paths, **options):
    return find_footage({f"{path}.mp4": File(0, io.BytesIO) for path in paths.split("|")}, **options)


def cameras(paths, **options):
    return "|".join(one.camera for one in footage(paths, **options).recordings)


def starts(paths, **options):
    return [one.start and one.start.isoformat() for one in footage(paths, **options).recordings]


@pytest.mark.parametrize(
    "template",
    [
        "{c}_20260314_{h}3005",
        "{c}_20260314{h}3005",
        "{c}_20260314{h}3005_20260314{h}5959",
        "{c}-2026-03-14T{h}-30-05",
        "{c}.20260314_{h}3005Z",
        "{c} - 3-14-2026, {h}.30.05am",
        "{c} 3-14-2026, {h}.30.05 GMT+0 - 3-14-2026, {h}.45.00 GMT+0",
        "{c}_14-03-2026_{h}-30-05",
        "{c}_14_03_2026_{h}_30_05",
        "{c}_14032026_{h}3005",
        "{c} 14 Mar 2026 {h}h30m05s",
        "{c} March 14, 2026 at {h}.30.05 AM",
        "{c}_2026年03月14日{h}时30分05秒",
        "{c}_20260314{h}3005_MOTION_DETECTION",
        "2026-03-14_{h}-30-05-{c}",
        "20260314_{h}3005_{c}",
        "2026-03-14/{h}/{c}/30.05",
        "2026-03/14/{h}/{c}/30.05",
        "2026-03-14/{c}/{h}3005",
        "2026-03-14/{c}_{h}-30-05",
        "2026/03/14/{c}_20260314{h}3005",
        "{c}/2026/03/14/{h}3005_{h}5959",
        "{c}/2026-03-14/{h}-30-05",
        "{c}/2026-03-14/001/dav/{h}/{h}.30.05-{h}.45.00[M][0@0][0]",
        "{c}/20260314{h}/30M05S",
        "{c}/RecM01_20260314_{h}3005_{h}3130_6D28808_1A468F{h}",
        "{c}/VID_20260314_{h}3005",
        "{c}/WhatsApp Video 2026-03-14 at {h}.30.05",
        "{c}/20260314AM/{c}-20260314-{h}3005-1773480605",
        "SavedClips/2026-03-14_{h}-40-11/2026-03-14_{h}-30-05-{c}",
        "{c}_20260314_{h}3005/video",
        "{c}_Sat_Mar_14_2026_{h}-30-05",
        "{c}_{h}3005_20260314",
        "{h}-30-05_14-03-2026_{c}",
        "{c}_14-MAR-26_{h}-30-05",
        "{c} (2026-03-14 {h}'30'05)",
        "{c}@20260314{h}3005000000",
        "{c}-2026-03-14_{h}h30min05s000ms",
        "{c}_2026년03월14일_{h}시30분05초",
        "{c}/2026/03/14/{h}/30/05",
        "{c}/2026Y03M14D{h}H/30M05S",
        "{c}/motion_20260314_{h}3005",
        "{c}/20260314_{h}3005_tp000{h}",
        "{c}/14_03_2026 {h}_30_05 (UTC+00_00)",
        "2026-03-14/{h}00/{c}/20260314_{h}3005",
        "{c}/20260314/{h}/20260314_{h}3005_1A{h}_ACCC8E123456/20260314_{h}/20260314_{h}3005_2B{h}",
    ],
)
def test_one_rule_reads_each_makers_paths(template):
    tops = ("", "export/", "Harbour/", "Backup 2026-03-05/")
    for top, names in product(tops, [("ch01", "ch02"), ("front_door", "back_door"), ("gate",)]):
        files = list(product(names, ("09", "10")))
        found = footage(
            "|".join(top + template.format(c=name, h=hour) for name, hour in files), timezone="UTC"
        )
        assert [(one.camera, one.start.isoformat()) for one in found.recordings] == [
            (name, f"2026-03-14T{hour}:30:05+00:00") for name, hour in files
        ]
        assert found.listing.warnings == []


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("NVR_ch1_main_20260302090000_20260302100000|NVR_ch2_main_20260302090000_20260302100000", "ch1|ch2"),
        ("export/D01_20260302090000|export/D02_20260302091500", "D01|D02"),
        ("main_gate_20260302090000", "main_gate"),
        ("10.0.0.11_01_20260302090000123|10.0.0.12_01_20260302090000123", "10.0.0.11_01|10.0.0.12_01"),
        ("1_20260302090000|2_20260302090000", "1|2"),
        ("Shop_20260302090000_front|Shop_20260302090000_back", "front|back"),
        ("gate/ch01_20260302090000|lobby/ch01_20260302090000", "gate|lobby"),
        ("north/gate_20260302090000|north/yard_20260302100000|south/dock_20260302090000", "gate|yard|south"),
        ("2026-03-02/01/090000|2026-03-02/09/090000", "01|09"),
        ("2026-03-02/09/gate/a|2026-03-02/10/gate/a|2026-03-02/09/yard/a", "gate|gate|yard"),
        ("2026-03-02/gate|2026-03-03/gate|2026-03-02/lobby", "gate|gate|lobby"),
        ("scene_001/camera_0001/video|scene_001/camera_0002/video", "camera_0001|camera_0002"),
        ("S01/c001/vdo|S01/c002/vdo|S02/c006/vdo|S02/c007/vdo", "c001|c002|c006|c007"),
        ("PETS/View_001|PETS/View_002", "View_001|View_002"),
        ("day1/cam1|day1/cam2|day2/cam1", "cam1|cam2|cam1"),
        ("cam1/a|cam1/b", "cam1|cam1"),
        ("room_101|room_102", "room_101|room_102"),
        ("MOT17-02|MOT17-05|Night Club", "MOT17-02|MOT17-05|Night Club"),
        ("gate_000|gate_001|lobby_000", "gate|gate|lobby"),
        ("gate_0900|gate_1000|lobby_0900", "gate|gate|lobby"),
        ("gate/out001|gate/out002", "gate|gate"),
        ("gate/DCIM/100APPLE/IMG_0412|gate/DCIM/101APPLE/IMG_1007", "gate|gate"),
        ("gate/GX010001|gate/GX020001", "gate|gate"),
        ("VID-20260302-WA0001|VID-20260302-WA0002", "VID|VID"),
        ("20260302_090000|20260302_100000", "camera|camera"),
        ("gate/2026/02/gate_20260228_090000|gate/2026/03/gate_20260301_090000", "gate|gate"),
        ("2026-02/gate/20260228_090000|2026-03/gate/20260301_090000", "gate|gate"),
        ("March/gate_20260301_090000|April/yard_20260401_090000", "gate|yard"),
        ("2026/03/20260301_090000|2026/04/20260301_090000", "03|04"),
        ("20260302_090000_west|20260302_090000_main_gate", "west|main_gate"),
        ("n/gate/1772442000|n/yard/1772442001|s/dock/1772442002|s/hall/1772442003", "gate|yard|dock|hall"),
        ("2026-03-02/09/01/30.00|2026-03-02/09/02/30.00", "01|02"),
    ],
)
def test_the_camera_is_what_tells_the_files_apart(paths, expected):
    assert cameras(paths) == expected


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("PXL_20260701_143005250", ["2026-07-01T14:30:05.250000+01:00"]),
        ("gate_20260101_1430", ["2026-01-01T14:30:00+00:00"]),
        ("gate_20260701_0900-1000", ["2026-07-01T09:00:00+01:00"]),
        ("gate/25_07_2026 14_30_00 (UTC+02_00)", ["2026-07-25T14:30:00+02:00"]),
        ("gate_20260701T143000Z", ["2026-07-01T14:30:00+00:00"]),
        ("gate - 2026-07-01 - 14.30.00-0500", ["2026-07-01T14:30:00-05:00"]),
        ("gate_2026-10-25T01:30:00+01:00", ["2026-10-25T01:30:00+01:00"]),
        ("gate - 7-25-2026, 12.05.00am", ["2026-07-25T00:05:00+01:00"]),
        ("gate - 7-25-2026, 2.05.00pm", ["2026-07-25T14:05:00+01:00"]),
        ("gate/1772442000-1772442600", ["2026-03-02T09:00:00+00:00"]),
        ("gate_1772442000500", ["2026-03-02T09:00:00.500000+00:00"]),
        ("gate/A260302_090000_091000", ["2026-03-02T09:00:00+00:00"]),
        ("gate/20260302/09/05", ["2026-03-02T09:05:00+00:00"]),
        ("2026-03-02/gate_0900", ["2026-03-02T09:00:00+00:00"]),
        ("a_02-03-2026_09.00|a_25-03-2026_09.00", ["2026-03-02T09:00:00+00:00", "2026-03-25T09:00:00+00:00"]),
        ("gate_2026-03-02_01_09-30-00", ["2026-03-02T09:30:00+00:00"]),
        ("gate_20260302_1001_093000", ["2026-03-02T09:30:00+00:00"]),
        ("gate_2026-03-02", [None]),
        ("2026-03-02/IMG_1230", [None]),
        ("2026-03-02/camera_0105", [None]),
        ("gate_20260302_0001|gate_20260302_0002", [None, None]),
        ("gate/10.11.12-10.11.40[M][0@0][0]", [None]),
        ("ch01_00000000123000000", [None]),
        ("gate_20260302_090000/seg000|gate_20260302_090000/seg001", ["2026-03-02T09:00:00+00:00", None]),
    ],
)
def test_a_start_is_read_in_its_own_zone_or_the_given_one_and_never_guessed(paths, expected):
    assert starts(paths, timezone="Europe/London") == expected
    warnings = footage(paths, timezone="Europe/London").listing.warnings
    assert any("No start could be read" in one for one in warnings) == (None in expected)


def test_with_no_zone_times_are_utc_and_the_report_says_so():
    assert starts("gate_20260701_143000") == ["2026-07-01T14:30:00+00:00"]
    [warning] = footage("gate_20260701_143000").listing.warnings
    assert "read as UTC" in warning


@pytest.mark.parametrize(
    ("path", "cause", "zone", "offset"),
    [
        ("gate_20260329_013000", "never came in Europe/London", "Etc/GMT+0", "+00:00"),
        ("gate_20261025_013000", "came twice in Europe/London", "Etc/GMT-1", "+01:00"),
    ],
)
def test_an_hour_that_daylight_saving_skips_or_repeats_is_asked_about(path, cause, zone, offset):
    with pytest.raises(DataError, match=f"{cause}.*{re.escape(zone)}"):
        footage(path, timezone="Europe/London")
    assert starts(path, timezone=zone)[0].endswith(f"01:30:00{offset}")


@pytest.mark.parametrize(
    "path",
    [
        "gate_02-03-2026_14.30.05",
        "all/gate - 2-3-2026, 2.30.05pm_x",
        "02.03.26 14-30-05",
        "02-03-2026/gate/143005",
        "gate_14-30-05_02-03-2026",
    ],
)
def test_a_day_that_may_be_a_month_is_asked_about_with_a_pattern_that_answers(path):
    with pytest.raises(DataError, match="may be 3 February 2026 or 2 March 2026") as question:
        footage(path)
    pattern = re.search("such as (.*) for the first", str(question.value))[1]
    assert starts(path, pattern=pattern) == ["2026-02-03T14:30:05+00:00"]


@pytest.mark.parametrize(
    ("paths", "if_two"),
    [
        ("door_001|door_002", "door_001|door_002"),
        ("01-20260302090000|02-20260302091500", "01|02"),
        ("gate_20260302090000_1|gate_20260302090000_2", "1|2"),
        ("a/ch1|a/ch2|b/ch1|b/ch2", "a_ch1|a_ch2|b_ch1|b_ch2"),
    ],
)
def test_what_may_be_one_camera_or_two_is_asked_about_with_a_pattern_that_answers(paths, if_two):
    with pytest.raises(DataError, match="may be from two cameras or from one") as question:
        footage(paths)
    assert cameras(paths, pattern=re.search("the pattern (.*)[.] If one", str(question.value))[1]) == if_two


@pytest.mark.parametrize("day", ["03-1{}", "1{} mars 2026"])
def test_a_date_that_cannot_be_read_does_not_make_a_camera_of_each_file(day):
    paths = "|".join(f"gate_{day.format(number)}_14.30.00" for number in (4, 5))
    with pytest.raises(DataError, match="dates that cannot be read") as question:
        footage(paths)
    assert cameras(paths, pattern=re.search("such as (.*), or", str(question.value))[1]) == "gate|gate"


def test_numbers_that_may_count_parts_are_asked_about_with_a_pattern_for_that_too():
    paths = "back_door_001|back_door_002|yard_001"
    with pytest.raises(DataError, match="back_door_001 and back_door_002 may be") as question:
        footage(paths)
    pattern = re.search("If one, give (.*)[.]$", str(question.value))[1]
    assert cameras(paths, pattern=pattern) == "back_door|back_door|yard"


@pytest.mark.parametrize(
    ("path", "pattern", "camera"),
    [
        ("all/front_door_2_20260302_090500", "{camera}_{start}.mp4", "front_door_2"),
        ("20260302_090500_20260302_100000_7", "{start}_{camera}", "7"),
        ("x_7_20260302090500_20260101000000", "*_{camera}_{start}_*", "7"),
        ("20260101000000_7_20260302090500", "*_{camera}_{start}", "7"),
        ("gate/ch1_20260302090500", "{camera}/*", "gate"),
        ("2026-03-02/09/gate/05.00", "{start}/*/{camera}/*", "gate"),
        ("2026-03-02/gate/090500", "{camera}\\{start}.*", "gate"),
        ("061-26/gate/09h05", "{start:%j-%y}/{camera}/{start:%Hh%M}", "gate"),
    ],
)
def test_a_pattern_says_which_part_is_what(path, pattern, camera):
    [found] = footage(path, pattern=pattern).recordings
    assert (found.camera, found.start) == (camera, datetime.fromisoformat("2026-03-02T09:05Z"))


def test_a_video_that_does_not_fit_the_pattern_is_named():
    found = footage("gate_20260302_090500|tour", pattern="{camera}_{start}")
    assert (len(found.recordings), [one.path for one in found.listing.rejected]) == (1, ["tour.mp4"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pattern": "{camera}/{start}"}, "fits no video's path"),
        ({"pattern": "{person}_{start}"}, "a video's path cannot give"),
        ({"pattern": "*_{start:%H%M%S}"}, "lacks the year"),
        ({"pattern": "*_{start:%Y%Y%c}"}, "repeats a part"),
        ({"pattern": "*_{start:%Y%d%m_%H%M%S}"}, "which is no time"),
        ({"timezone": "Europe"}, "no time zone 'Europe'"),
        ({"timezone": "../UTC"}, "Give an IANA name"),
        ({"frame_rate": 0}, "frame rate must be"),
        ({"frame_rate": float("nan")}, "frame rate must be"),
    ],
)
def test_a_faulty_option_names_its_fault(options, cause):
    with pytest.raises(DataError, match=cause):
        footage("gate_20260325_090500", **options)


def test_the_client_packs_what_the_service_reads():
    assert (uploads.VIDEO_SUFFIXES, uploads.TRACKER_SUFFIXES) == (VIDEO_SUFFIXES, TRACKER_SUFFIXES)
