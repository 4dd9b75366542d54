"""What version 0.1 read rightly reads the same, and a reading that may be wrong says so."""

import pytest

from reidloop_engine.data.layouts import list_gallery_images, list_images
from tests.support.files import empty_files, pictures
from tests.support.ingesting import site_of

NAMES = ("ana", "bo", "cy", "di", "ed", "flo", "gus", "hal", "ida", "jo", "kim", "lu")
SIDES = ("north", "south", "east")
BOTH = pytest.mark.parametrize("read", [list_images, list_gallery_images])
SHOTS = [(person, camera) for person in range(6) for camera in (1, 2)]


def crossed(firsts, seconds):
    return [f"{first}/{second}/1.jpg" for first in firsts for second in seconds]


def with_own(kind):
    return [f"{name}/{kind}_{3 * at + n}/1.jpg" for at, name in enumerate(NAMES) for n in range(3)]


@BOTH
@pytest.mark.parametrize(
    ("paths", "advice"),
    [
        (with_own("track"), "{camera}/{track}/*"),
        (with_own("tracklet"), "{camera}/{track}/*"),
        (with_own("session"), "{camera}/{person}/*"),
        (crossed(NAMES[:10], range(12)), "{camera}/{person}/*"),
        (crossed(["office_01", "office_02", "warehouse_01"], SIDES), "{camera}/{person}/*"),
        (crossed(["Hall", "Street"], ["cam1", "cam2"]), "{camera}/{person}/*"),
        (crossed("ABCDEF", range(1, 7)), "{camera}/{person}/*"),
        (crossed("ABCDEF", NAMES[:4]), "{camera}/{person}/*"),
        (crossed(NAMES, SIDES), None),
        (crossed(NAMES[:2], ["gate_1", "gate_2", "front door"]), None),
        (crossed(["0001", "0002"], "123"), None),
    ],
)
def test_the_person_comes_first_with_a_warning_where_that_may_be_wrong(read, paths, advice):
    listing = read(empty_files(paths))
    assert {row[:3] for row in listing.rows} == {(path, *path.split("/")[:2]) for path in paths}
    assert [advice in warning for warning in listing.warnings] == [True] * bool(advice)


@BOTH
@pytest.mark.parametrize(
    ("wrapper", "people"),
    [
        ("tracks/", ["0001", "0002", "0003", "0004"]),
        ("crops/people/", ["1", "2", "3", "4"]),
        ("", ["Ann Hall", "Tom Hall", "Sue Lee"]),
        ("", ["office_01", "office_02", "warehouse_01"]),
    ],
)
def test_people_whose_folders_recall_tracks_or_places_keep_their_ids(read, wrapper, people):
    listing = read(empty_files(f"{wrapper}{person}/1.jpg" for person in people))
    assert {row.person_id for row in listing.rows} == set(people)


def test_tracks_need_more_than_their_name_unless_the_layout_is_named():
    files = empty_files(with_own("track"))
    assert "layout=tracks" in list_images(files).warnings[0]
    assert len({row.track for row in list_images(files, "tracks").rows}) == 36
    few = empty_files(with_own("track")[:6])
    assert (list_images(few).layout, list_gallery_images(few).layout) == ("tracks", "folders")
    assert list_images(empty_files(f"cam{n}/track_{n}/1.jpg" for n in range(9))).layout == "tracks"


@BOTH
def test_places_come_before_people_only_with_a_warning(read):
    listing = read(empty_files(crossed(["front_door", "Lobby"], NAMES)))
    assert {row.person_id for row in listing.rows} == set(NAMES)
    assert "{person}/{camera}/*" in listing.warnings[0]


@pytest.mark.parametrize(
    ("paths", "advice"),
    [
        (crossed(["alice"], SIDES), "{person}/{camera}/* if 'alice' is a person"),
        (["gate_1/1.jpg", "gate_2/1.jpg"], "{camera}/*"),
        (["gate/1.jpg", "lobby/1.jpg"], "{person}/*"),
        (["0001001.png", "0001002.png"], "the pattern *"),
    ],
)
def test_a_gallery_that_may_be_misread_names_a_pattern(paths, advice):
    assert advice in list_gallery_images(empty_files(paths)).warnings[-1]


def manifest(columns="", cells="", person="{p}"):
    lines = [f"{{p}}_{{c}}.jpg,{person}{cells}".format(p=p, c=c) for p, c in SHOTS]
    text = "\n".join([f"path,person_id{columns}", *lines])
    return pictures(f"{p}_{c}.jpg" for p, c in SHOTS) | {"manifest.csv": text.encode()}


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        (",subset,phase", ",train,test"),
        (",cam_id,camera_id", ",{c},{c}"),
        (",track_id,video,clip", ",{p},v,1"),
        (",track_id,frame_id,frame_idx", ",{p},1,1"),
        (",track,tracklet", ",1,2"),
        (",frame,frame", ",1,2"),
        (",phase", ",pilot"),
        (",phase", ",test"),
        (",track_id,frame", ",{p},left"),
        (",track_id", ",{c}"),
    ],
)
def test_a_manifests_extra_columns_change_nobodys_place(columns, cells):
    plain, site = site_of(manifest()), site_of(manifest(columns, cells))
    assert (site.report.errors, site.train.paths) == ([], plain.train.paths)
    assert site.evaluation.paths == plain.evaluation.paths
    assert len(site.report.warnings) > len(plain.report.warnings)


@pytest.mark.parametrize(
    "columns", [",x,track,tracklet", ",track_id,video,clip", ",track_id,cam_id,camera_id"]
)
def test_an_unclear_column_is_refused_where_it_tells_unnamed_tracks_apart(columns):
    assert "could be the column" in site_of(manifest(columns, ",1,2,3", person="")).report.errors[0]
