"""The published layouts, and what must not be taken for them."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reidloop_engine.data.layouts import LAYOUTS, ids_in_path, list_gallery_images, list_images
from reidloop_engine.data.published import PATTERNS
from reidloop_engine.data.splits import hold_out
from reidloop_engine.errors import DataError
from tests.support.files import empty_files, pictures
from tests.support.ingesting import site_of

PEOPLE = range(1, 7)


def msmt17(people, folder="{}"):
    rows, lists = {}, {}
    for camera, name in enumerate(("train", "val", "query", "gallery"), 1):
        side, split = ("train", "train") if camera < 3 else ("test", name)
        paths = {p - 1: f"{p - 1:04d}/{p - 1:04d}_000_{camera:02d}_0303morning_0015_0.jpg" for p in people}
        lists[f"list_{name}.txt"] = "".join(f"{path} {p}\r\n" for p, path in paths.items()).encode()
        rows |= {
            f"{folder.format(side)}/{path}": (f"{side}-{p}", f"{camera:02d}", split)
            for p, path in paths.items()
        }
    return rows, lists


def published(layout, people=PEOPLE):
    """Each image's person, camera and split, and the other files."""
    if layout == "msmt17":
        return msmt17(people)
    views = {
        "market": lambda p: {
            f"bounding_box_train/{p:04d}_c1s1_000451_03.jpg": (f"{p:04d}", "1", "train"),
            f"query/9{p:04d}_c2_f0046985.jpg": (f"9{p:04d}", "2", "query"),
            f"bounding_box_test/9{p:04d}_c12s1_000451_03.jpg": (f"9{p:04d}", "12", "gallery"),
        },
        "cuhksysu": lambda p: {
            f"train/{p:05d}_s14859_2_0.jpg": (f"{p:05d}", "", "train"),
            f"query/9{p:05d}_s101_0_0.jpg": (f"9{p:05d}", "", "query"),
            f"gallery/9{p:05d}_s102_1_1.jpg": (f"9{p:05d}", "", "gallery"),
        },
        "viper": lambda p: {f"cam_{c}/{p:03d}_45.bmp": (f"{p:03d}", f"cam_{c}", None) for c in "ab"},
        "cuhk01": lambda p: {f"{p:04d}00{n}.png": (f"{p:04d}", "1122"[n - 1], None) for n in range(1, 5)},
        "cuhk02": lambda p: {
            f"P{pair}/cam{c}/{p:03d}_0000{c}.png": (f"P{pair}-{p:03d}", f"P{pair}-cam{c}", split)
            for pair, c, split in [(1, 1, "train"), (4, 2, "train"), (5, 1, "query"), (5, 2, "gallery")]
        },
        "prid": lambda p: {
            f"single_shot/{c}/person_{n:04d}.png": (f"{n:04d}" if n <= 200 else f"{c}-{n:04d}", c, None)
            for c in ("cam_a", "cam_b")
            for n in (201 - p, 200 + p)
        },
        "grid": lambda p: {
            f"probe/{p:04d}_1_25004_107_32_106_221.jpeg": (f"{p:04d}", "1", None),
            f"gallery/{p:04d}_2_25023_116_134_128_330.jpeg": (f"{p:04d}", "2", None),
            f"gallery/0000_4_{p}_116_134_128_330.jpeg": ("", "4", None),
        },
        "ilids": lambda p: {f"Persons/{p:04d}00{n}.jpg": (f"{p:04d}", f"00{n}", None) for n in (1, 2, 3)},
        "sensereid": lambda p: {
            f"test_probe/{p:05d}_0.jpg": (f"{p:05d}", "0", "query"),
            f"test_gallery/{p:05d}_1.jpg": (f"{p:05d}", "1", "gallery"),
        },
    }[layout]
    return {path: label for person in people for path, label in views(person).items()}, {}


def read(listing):
    return {row.path: row[1:4] for row in listing.rows}


@pytest.mark.parametrize(
    ("layout", "people", "cameras", "splits"),
    [
        ("market", 12, 3, (6, 6, 6)),
        ("msmt17", 12, 4, (12, 6, 6)),
        ("cuhksysu", 12, 0, (6, 6, 6)),
        ("viper", 6, 2, (8, 2, 2)),
        ("cuhk01", 6, 2, (16, 4, 4)),
        ("cuhk02", 18, 4, (12, 6, 6)),
        ("prid", 18, 2, (18, 3, 3)),
        ("grid", 6, 3, (8, 2, 8)),
        ("ilids", 6, 3, (12, 2, 4)),
        ("sensereid", 6, 2, (0, 6, 6)),
    ],
)
def test_each_published_layout_is_ingested(layout, people, cameras, splits):
    rows, others = published(layout)
    site = site_of(pictures(rows) | others)
    report = site.report
    assert (report.layout, report.people, report.cameras) == (layout, people, cameras)
    assert (tuple(vars(report.splits).values()), report.rejected, report.errors) == (splits, [], [])
    assert (site.train is None, site.single_camera) == (layout == "sensereid", layout == "cuhksysu")
    assert not any("both training" in warning or "passed over" in warning for warning in report.warnings)


@pytest.mark.parametrize("layout", [pattern.name for pattern in PATTERNS])
@given(
    people=st.sets(st.integers(1, 200), min_size=1, max_size=4),
    root=st.sampled_from(["", "data/", "train/query/v2/", "Büro 4/P1/"]),
    named=st.booleans(),
)
def test_a_layout_is_read_under_any_root_and_erasure_knows_its_names(layout, people, root, named):
    rows, others = ({root + path: value for path, value in one.items()} for one in published(layout, people))
    listing = list_images(empty_files(rows, others), layout if named else None)
    assert (listing.layout, read(listing), listing.rejected) == (layout, rows, [])
    assert all(row.person_id in ids_in_path(row.path) for row in listing.rows if row.person_id)


SEGMENTS = st.sampled_from(
    sorted({marker for one in PATTERNS for marker in one.folders} | {"gt_a", "7", "é"})
)
STEMS = st.sampled_from([pattern.stem for pattern in PATTERNS]).flatmap(
    lambda stem: st.from_regex(stem, fullmatch=True, alphabet="0123456789_-csperon٣")
)


PATHS = st.builds(
    lambda parts, stem: "/".join([*parts, f"{stem}.jpg"]), st.lists(SEGMENTS, max_size=2), STEMS
)


def read_once(paths, layout, others=None):
    listing = list_images(empty_files(paths, others or {}), layout)
    named = [one.path for one in (*listing.rows, *listing.rejected)]
    assert len(named) == len(set(named) & set(paths))
    assert listing.layout == "market" or listing.warnings or len(named) == len(set(paths))
    assert all(row.person_id in ids_in_path(row.path) for row in listing.rows if row.person_id)
    return listing


def test_any_names_are_read_once_or_refused():
    outcomes = Counter()

    @settings(max_examples=100)
    @given(st.lists(PATHS, min_size=1))
    def read_in_every_layout(paths):
        for layout in (None, *LAYOUTS):
            try:
                outcomes["read" if read_once(paths, layout).rows else "empty"] += 1
            except DataError:
                outcomes["refused"] += 1

    read_in_every_layout()
    assert min(outcomes["read"], outcomes["refused"]) >= 50, outcomes


@pytest.mark.parametrize("pattern", PATTERNS, ids=lambda pattern: pattern.name)
@settings(max_examples=10)
@given(strays=st.lists(PATHS, max_size=3))
def test_stray_names_cost_a_named_layout_none_of_its_images(pattern, strays):
    rows, others = published(pattern.name)
    # A layout of one folder cannot tell which of two such folders is meant, and refuses both.
    strays = [f"strays/{path}" for path in strays if not (pattern.flat and pattern.match(path))]
    listing = read_once([*rows, *strays], pattern.name, others)
    assert rows.items() <= read(listing).items()


def test_msmt17_takes_its_masked_folders_and_names_what_its_lists_get_wrong():
    rows, lists = msmt17(PEOPLE, "mask_{}_V2")
    lists["list_query.txt"] += b"\n0009/0009_000_03_gone.jpg 9\n"
    listing = list_images(empty_files([*rows, "mask_test_V2/0001/unlisted.jpg"], lists))
    assert read(listing) == rows
    assert [one.reason for one in listing.rejected] == ["in list_query.txt, but not in the upload"]
    assert listing.warnings == ["1 images are in no list and were passed over."]
    assert "test-0" not in ids_in_path(next(iter(rows)))
    with pytest.raises(DataError, match=r"list_val\.txt: line 2 must be a path and an id"):
        list_images(empty_files(rows, lists | {"list_val.txt": b"\r\nname.jpg"}))


@pytest.mark.parametrize(
    ("layout", "extra"),
    [("prid", "multi_shot/cam_a/person_0001/{:04d}.png"), ("cuhksysu", "combine/{:05d}_s1_0_0.jpg")],
)
def test_a_data_sets_second_copy_is_passed_over(layout, extra):
    rows, _ = published(layout)
    listing = list_images(empty_files([*rows, *map(extra.format, range(100))]))
    assert (listing.layout, read(listing), listing.rejected) == (layout, rows, [])


def test_prid_keeps_half_of_the_people_whom_both_cameras_saw_for_training():
    paths = [
        f"single_shot/cam_{c}/person_{n:04d}.png"
        for c, count in (("a", 385), ("b", 749))
        for n in range(1, count + 1)
    ]
    rows = hold_out(list_images(empty_files(paths)).rows, everyone=False)
    assert (len({row.person_id for row in rows}), sum(row.split == "query" for row in rows)) == (934, 100)


@pytest.mark.parametrize(
    "path",
    ["p{p}/cam{c}/001_{p}.png", "person_000{p}/cam_{a}/person_000{p}.png", "{p}/test_{c}/0001_{c}.jpg"],
)
def test_people_in_folders_are_not_taken_for_a_published_layout(path):
    listing = list_images(empty_files(path.format(p=p, c=c, a=" ab"[c]) for p in PEOPLE for c in (1, 2)))
    assert (listing.layout, len({row.person_id for row in listing.rows})) == ("folders", 6)


def test_cuhk02_says_that_its_pairs_could_be_people():
    files = empty_files(published("cuhk02")[0])
    assert "If they are people" in list_images(files).warnings[0]
    assert list_images(files, "cuhk02").warnings == []


@pytest.mark.parametrize(
    "paths",
    [
        [f"{p:04d}00{shot}.jpg" for p in PEOPLE for shot in range(1, 6)],
        msmt17(PEOPLE)[0],
        [f"{side}/{path}" for side in ("detected", "labeled") for path in published("market")[0]],
        [f"test_{side}/shot{p}.jpg" for side in ("probe", "gallery") for p in PEOPLE],
        [f"multi_shot/cam_{c}/person_{p:04d}/0001.png" for c in "ab" for p in PEOPLE],
        [f"cam_{c}/person_{p:04d}.png" for c in "ab" for p in PEOPLE],
        ["list_train.txt", *(f"{s}/{p}/{p}_monday_gate.jpg" for s in ("train", "test") for p in PEOPLE)],
    ],
    ids=[
        "ilids out of its folder",
        "msmt17 without lists",
        "two markets",
        "renamed sensereid",
        "prid's tracks",
        "prid's names on another site",
        "msmt17's lists on another site",
    ],
)
def test_what_could_be_misread_is_refused(paths):
    with pytest.raises(DataError, match="Unknown layout"):
        list_images(empty_files(paths))


@pytest.mark.parametrize("path", ["gallery/2026_01_{}.jpg", "persons/{:07d}.jpg"])
def test_numbered_frames_get_no_person_ids(path):
    assert list_gallery_images(empty_files(map(path.format, range(1, 30)))).layout == "unlabelled"
