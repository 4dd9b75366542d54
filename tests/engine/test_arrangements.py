"""Sites and galleries as people arrange them: read rightly, or answered with a question."""

import pytest

from reidloop_engine.data.ingest import History
from reidloop_engine.data.layouts import list_gallery_images, list_images
from reidloop_engine.data.listing import Example, Splits
from reidloop_engine.errors import DataError
from tests.support.files import empty_files, pictures
from tests.support.ingesting import site_of

PLACES = ("gate", "lobby", "yard")
SHOTS = [(person, camera, shot) for person in range(1, 11) for camera in range(3) for shot in (1, 2)]


def arranged(template):
    """Each path's person, camera and split. Six people train, and the first camera gives the queries."""
    found = {}
    for person, camera, shot in SHOTS:
        split = "train" if person <= 6 else "gallery" if camera else "query"
        market = f"{person:04d}_c{camera}s1_00000{shot}_01"
        fields = {"p": person, "c": camera, "n": shot, "split": split, "place": PLACES[camera]}
        found[template.format(market=market, **fields) + ".jpg"] = fields
    return found


@pytest.mark.parametrize(
    ("template", "person", "camera", "pattern"),
    [
        ("pytorch/{split}/{p:04d}/{market}", "{p:04d}", "{c}", None),
        ("{p:04d}/{market}", "{p:04d}", "{c}", None),
        ("Ana {p}/{market}", "Ana {p}", "{c}", None),
        ("{split}/Ana {p}/{market}", "Ana {p}", "{c}", None),
        ("Ana {p}/{p:04d}C{c}T0001F00{n}", "Ana {p}", "{c}", None),
        ("{p:04d}/{p:04d}_00{n}_0{c}_0303morning_0015_0", "{p:04d}", "0{c}", None),
        ("{split}/{market}", "{p:04d}", "{c}", None),
        ("{split}/{p}/{c}-{n}", "{p}", "", None),
        ("{split}/images/{p}/cam{c}/{n}", "{p}", "cam{c}", None),
        ("{split}/cam{c}/{p}/{n}", "{p}", "cam{c}", None),
        ("{place}/{split}/{p}/{n}", "{p}", "{place}", None),
        ("{p}/{split}/{place}/{n}", "{p}", "{place}", None),
        ("{place}/Ana {p}/{n}", "Ana {p}", "{place}", None),
        ("{c}/person_{p}/{n}", "person_{p}", "{c}", None),
        ("{place}/{market}", "{p:04d}", "{place}", None),
        ("{p}/{place}/track_{n}/1", "{p}", "{place}", None),
        ("office_{p}/cam{c}/{n}", "office_{p}", "cam{c}", None),
        ("{p}/id{c}/{n}", "{p}", "id{c}", None),
        ("tracks/{p}/{c}/{n}", "{p}", "{c}", None),
        ("crops/{p}/{c}/{n}", "{p}", "{c}", None),
        ("site/{place}/{p}/{n}", "{p}", "{place}", "{camera}/{person}/*"),
        ("{split}/day{n}/{p}/{c}/0", "{p}", "{c}", "{split}\\*\\{person}\\{camera}\\*.JPG"),
        ("all/id{p}-{place}_{n}", "{p}", "{place}", "id{person}-{camera}_*"),
        ("{n}/{place} ({p})", "{p}", "{place}", "{camera} ({person})"),
    ],
)
def test_levels_are_read_in_any_order(template, person, camera, pattern):
    paths = arranged(template)
    listing = list_images(empty_files(paths), pattern=pattern)
    assert {row.path: row[1:4] for row in listing.rows} == {
        path: (person.format(**own), camera.format(**own), own["split"] if "split" in template else None)
        for path, own in paths.items()
    }


@pytest.mark.parametrize(
    ("template", "advice"),
    [
        ("{place}/{p}/{n}", "{camera}/{track}/* if 'gate' is a camera, and '1' a tracker's number"),
        ("north{c}/{p}/{n}", "{camera}/{person}/* if 'north0' is a camera"),
        ("2026-03-0{n}/{p}/{c}", "no person can be read"),
        ("{place}/{p}-{n}", "seem to name cameras"),
    ],
)
def test_two_plausible_readings_get_a_question(template, advice):
    with pytest.raises(DataError) as refusal:
        list_images(empty_files(arranged(template)))
    assert advice in str(refusal.value)


@pytest.mark.parametrize("suffix", [".jfif", ".JPE", ".pjpeg"])
def test_a_jpeg_under_its_other_endings_is_an_image(suffix):
    site = site_of(pictures(f"p{person}/cam{camera}/{shot}{suffix}" for person, camera, shot in SHOTS))
    assert (site.report.images, site.report.errors) == (len(SHOTS), [])


def test_an_import_that_began_without_jfif_files_finds_its_rows_where_they_were():
    listing = list_gallery_images(empty_files(["ana/1.jfif", "ana/2.jpg", "bo/1.jpg"]))
    assert [row.path for row in listing.rows] == ["ana/2.jpg", "bo/1.jpg", "ana/1.jfif"]


def test_a_few_people_on_more_cameras_are_still_people_with_a_warning():
    listing = list_images(empty_files(f"{name}/{c}/1.jpg" for name in ("ana", "bo") for c in range(4)))
    assert {row.person_id for row in listing.rows} == {"ana", "bo"}
    assert "more cameras than people" in listing.warnings[0]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{cam}/{person}/*", "unknown field {cam}"),
        ("{person}/{person}/*", "a field twice"),
        ("{camera}{person}/*", "where one of its fields ends"),
        ("{camera}/{person}", "write {person}/* for a folder"),
        ("{camera}/*", "neither {person} nor {track}"),
        ("{person/*", "not closed"),
        ("**/x/{person}/*", "needs a * of its own"),
        ("*_" * 100 + "!/{person}/*", "does not fit"),
    ],
)
def test_a_faulty_pattern_names_its_fault(pattern, cause):
    assert cause in site_of(pictures(["_" * 200 + "/ana/1.jpg"]), pattern=pattern).report.errors[0]


def test_the_tutorials_copy_of_market_counts_each_image_once():
    names = arranged("{market}")
    folders = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
    names |= {f"{junk}_c1s1_000001_00.jpg": {"split": "gallery", "n": 1} for junk in ("-1", "0000")}
    original = [f"{folders[own['split']]}/{name}" for name, own in names.items()]
    more = {
        "train": ("train_all", "train", "val"),
        "query": ("query", "multi-query"),
        "gallery": ("gallery",),
    }
    copy = [
        f"pytorch/{to}/{name.split('_')[0]}/{name}"
        for name, own in names.items()
        for to in more[own["split"]]
    ]
    listings = [list_images(empty_files(paths)) for paths in (original, copy, original + copy)]
    first, *others = (sorted((row.path.split("/")[-1], *row[1:]) for row in one.rows) for one in listings)
    assert (len(first), others) == (61, [first, first])
    assert "rearranged copy" in listings[2].warnings[0]


def with_manifest(row):
    lines = [f"{p}_{c}_{n}.jpg,{row(p, n)},{c}" for p, c, n in SHOTS]
    manifest = "\n".join(["path,person_id,split,camera", *lines]).encode()
    return pictures(line.split(",")[0] for line in lines) | {"manifest.csv": manifest}


@pytest.mark.parametrize(
    ("last", "splits", "said"),
    [("test", Splits(42, 9, 9), "are trained on"), ("val", Splits(30, 15, 15), "serve as")],
)
def test_val_is_trained_on_unless_it_is_the_only_test(last, splits, said):
    site = site_of(with_manifest(lambda p, _: f"{p},{'train' if p <= 5 else 'val' if p <= 7 else last}"))
    assert (site.report.splits, site.single_camera) == (splits, False)
    assert not site.train.by_person.keys() & site.evaluation.by_person.keys()
    assert said in site.report.warnings[0]


def test_minus_one_is_a_person_with_a_warning_until_it_is_called_unknown():
    files = with_manifest(lambda p, _: f"{-1 if p <= 4 else p},")
    assert "'-1' often means unknown" in site_of(files).report.warnings[0]
    report = site_of(files, unknown_id="-1").report
    assert (report.people, report.images, report.rejected) == (6, 36, [])
    assert "24 were left out" in report.warnings[0]


def test_new_footage_that_respells_the_sites_numbers_is_warned_of():
    site = site_of(with_manifest(lambda p, _: f"{p}.0,"), history=History(evaluation_people=frozenset("7")))
    assert "such as '7.0' and '7'" in site.report.warnings[0]


def test_ids_that_differ_only_by_spaces_are_one_person():
    spellings = ["Ana {}", "Ana {} ", " Ana {}\u00a0", "Ana\u00a0{}"]
    site = site_of(
        pictures(f"{one.format(p)}/c{c}/1.jpg" for p in range(5) for c, one in enumerate(spellings))
    )
    assert {*site.train.by_person, *site.evaluation.by_person} == {f"Ana {p}" for p in range(5)}


def test_a_report_shows_how_paths_were_read_even_when_it_fails():
    report = site_of(pictures(f"{name}/gate/1.jpg" for name in ("ana", "bo"))).report
    assert report.errors
    assert report.examples == [Example(f"{name}/gate/1.jpg", name, "gate", "", "") for name in ("ana", "bo")]


@pytest.mark.parametrize(
    ("paths", "pattern", "labels"),
    [
        (
            ["alice/gate/1.jpg", "alice/lobby/1.jpg"],
            "{person}/{camera}/*",
            {("alice", "gate"), ("alice", "lobby")},
        ),
        (["alice/gate/1.jpg", "bo/gate/1.jpg"], None, {("alice", "gate"), ("bo", "gate")}),
        (["staff/alice/1.jpg", "staff/bo/1.jpg"], None, {("alice", ""), ("bo", "")}),
        (["gate/1.jpg", "lobby/1.jpg"], None, {("", "gate"), ("", "lobby")}),
        ([f"{n:07d}.png" for n in range(1, 5)], None, {("", "")}),
        ([f"persons/{n:07d}.jpg" for n in range(1, 9)], None, {("", "")}),
        ([f"{c}/crops/person/7/1.jpg" for c in ("v1", "v2")], None, {("", "v1"), ("", "v2")}),
        ([f"crops/person/{n}/1.jpg" for n in (1, 2)], None, {("", "")}),
    ],
)
def test_a_gallery_gets_no_person_that_its_paths_do_not_name(paths, pattern, labels):
    assert {row[1:3] for row in list_gallery_images(empty_files(paths), pattern=pattern).rows} == labels


@pytest.mark.parametrize(
    "paths", [["alice/gate/1.jpg", "alice/lobby/1.jpg"], ["crops/car/1.jpg", "crops/person/1.jpg"]]
)
def test_a_gallery_asks_before_it_enrols_a_place_or_a_class(paths):
    with pytest.raises(DataError, match="Give a pattern"):
        list_gallery_images(empty_files(paths))
