"""Ingesting crops by track."""

import pytest

from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.image_set import Track
from reidloop_engine.data.ingest import History
from reidloop_engine.data.layouts import list_gallery_images, list_images
from reidloop_engine.data.listing import Splits
from reidloop_engine.data.manifest import write_manifest
from tests.support.files import empty_files, read_folder
from tests.support.ingesting import site_of

PASSAGES = [(camera, number) for camera in ("v1", "v2") for number in range(1, 5)]


def generated(tmp_path, people=10, **options):
    return read_folder(GeneratedSite(0, people=people).write_tracks(tmp_path, **options))


def listed(*lines, header="path,person_id,camera,track_id,frame", read=list_images):
    manifest = "\n".join([header, *lines]).encode()
    return read(empty_files([line.split(",")[0] for line in lines], {"manifest.csv": manifest}))


@pytest.mark.parametrize(
    ("template", "options", "key"),
    [
        ("{c}/crops/person/{t}", {}, "{c}/{t}"),
        ("runs/track/{c}/crops/0/{t}", {}, "{c}/{t}"),
        ("out/crops/{c}/person/{t}", {}, "{c}/person/{t}"),
        ("tracks/{c}/{t}", {}, "{c}/{t}"),
        ("{c}/track_{t}", {}, "{c}/track_{t}"),
        ("{c}/{t}", {"layout": "tracks"}, "{c}/{t}"),
        ("gate/2026-03-0{c[1]}/{t}", {"layout": "tracks"}, "gate/2026-03-0{c[1]}/{t}"),
        ("{c}/{t}", {"pattern": "{camera}/{track}/*"}, "{c}/{t}"),
        ("{c}/gate/{t}", {"pattern": "{camera}/{track}/*"}, "gate/{c}/{t}"),
    ],
)
def test_equal_numbers_in_two_folders_are_two_tracks_and_nobody(template, options, key):
    keys = {f"{template.format(c=c, t=t)}/{n}.jpg": key.format(c=c, t=t) for c, t in PASSAGES for n in (1, 2)}
    listing = list_images(empty_files(keys), **options)
    assert {row.path: (row.person_id, row.track.key) for row in listing.rows} == {
        path: ("", key) for path, key in keys.items()
    }


@pytest.mark.parametrize(("person", "other"), [("person", "backpack"), ("0", "24")])
def test_a_trackers_other_classes_are_passed_over(person, other):
    paths = [f"{c}/crops/{person}/{t}/1.jpg" for c, t in PASSAGES]
    listing = list_images(empty_files([*paths, f"v1/crops/{other}/9/1.jpg"]))
    assert (listing.layout, [row.path for row in listing.rows], listing.rejected) == ("tracks", paths, [])


def test_mars_names_give_people_cameras_and_tracks():
    names = [
        f"{p}/{p}C{c}T000{t}F00{f}.jpg"
        for p in ("0001", "0002", "00-1")
        for c in "12"
        for t in "12"
        for f in "12"
    ]
    rows = list_images(empty_files(f"bbox_train/{name}" for name in names)).rows
    assert {row[1:3] for row in rows} == {(p, c) for p in ("0001", "0002") for c in "12"}
    tracks = {row.track for row in rows}
    assert len(tracks) == 8
    assert not any(one.is_beside(other) for one in tracks for other in tracks)


@pytest.mark.parametrize(
    ("frames", "beside"), [((10, 30, 20, 40), True), ((10, 15, 20, 40), False), ((1, 2, 1, 2), False)]
)
def test_frames_show_who_was_there_together_unless_each_track_counts_its_own(frames, beside):
    rows = listed(*(f"{n}.jpg,,gate,{n // 2},{frame}" for n, frame in enumerate(frames))).rows
    assert rows[0].track.is_beside(rows[3].track) == beside


def test_a_frame_that_could_be_two_numbers_is_passed_over_with_a_warning():
    listing = listed("a.jpg,,gate,1,1.000", "b.jpg,,gate,1,12.0")
    assert [row.frame for row in listing.rows] == [None, 12]
    assert "'1.000' in line 2" in listing.warnings[0]


def test_an_id_on_one_crop_names_its_track_and_two_ids_split_it():
    lines = ["a.jpg,ana,gate,1,", "b.jpg,,gate,1,", "c.jpg,bo,gate,2,", "d.jpg,cy,gate,2,", "e.jpg,,gate,-1,"]
    found = [(row.person_id, row.track.track_id) for row in listed(*lines).rows]
    assert found == [("ana", "1"), ("ana", "1"), ("bo", "2.1"), ("cy", "2.2")]
    assert [row.person_id for row in listed(*lines, read=list_gallery_images).rows] == [
        "ana",
        "",
        "bo",
        "cy",
        "",
    ]


def test_a_written_manifest_reads_back_the_same():
    header = "File,Cam,Tracklet,Video,Frame,First frame,Last frame"
    rows = listed("a.jpg,gate,1,=mon,12.0,3,40", "b.jpg,gate,1,tue,,,", header=header).rows
    assert [row.track for row in rows] == [Track("gate", "1", "=mon", 3, 40), Track("gate", "1", "tue")]
    again = empty_files(["a.jpg", "b.jpg"], {"manifest.csv": write_manifest(rows).encode()})
    assert list_images(again).rows == rows


@pytest.mark.parametrize("labelled", [0, 2])
def test_whole_tracks_are_held_out_with_strangers_among_them(tmp_path, labelled):
    site = site_of(generated(tmp_path, labelled=labelled))
    report, held = site.report, site.evaluation.by_track
    assert (report.tracks, report.people, report.splits) == (20, labelled, Splits(48, 0, 12))
    assert (site.evaluation.is_held_out_tracks, len(site.train.by_person)) == (True, labelled)
    assert not held.keys() & site.train.by_track.keys()
    assert {track.camera for track in held} == {"camera-1", "camera-2"}
    assert all(any(one.is_beside(other) for other in held) for one in held)


@pytest.mark.parametrize(("options", "people"), [({"tested": 3}, 3), ({"labelled": 9}, 2)])
def test_person_ids_are_the_test_where_there_are_enough(tmp_path, options, people):
    site = site_of(generated(tmp_path, **options))
    assert (site.evaluation.is_held_out_tracks, len(site.evaluation.by_person)) == (False, people)
    assert any(not label.person_id for label in site.train.labels)
    assert not any("both training" in warning for warning in site.report.warnings)


@pytest.mark.parametrize(
    "history", [History(has_held_out_tracks=True), History(evaluation_people=frozenset("a"))]
)
def test_new_footage_has_tracks_held_out_beside_the_sites_set(tmp_path, history):
    site = site_of(generated(tmp_path), history=history)
    assert (len(site.train.by_track), site.evaluation, site.report.warnings) == (16, None, [])
    assert len(site.new_footage.by_track.keys() - site.train.by_track.keys()) == 4


@pytest.mark.parametrize(("people", "learned"), [(3, 6), (10, 16)])
def test_a_learned_site_with_no_set_holds_out_tracks_only_if_it_can_spare_them(tmp_path, people, learned):
    site = site_of(generated(tmp_path, people), history=History(can_be_estimated=True))
    assert (len(site.train.by_track), site.evaluation is None) == (learned, learned == 2 * people)


def test_tracks_can_be_for_evaluation_only(tmp_path):
    site = site_of(generated(tmp_path), train=False)
    assert (site.train, len(site.evaluation.by_track)) == (None, 20)


@pytest.mark.parametrize("people", [1, 3])
def test_too_few_tracks_give_the_minimum(tmp_path, people):
    (error,) = site_of(generated(tmp_path, people)).report.errors
    assert f"Too few tracks: the upload has {2 * people}, and the minimum is 8" in error
