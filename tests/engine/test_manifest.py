import csv
import io
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reidloop_engine.data.archives import File
from reidloop_engine.data.image_set import clean_id
from reidloop_engine.data.ingest import ingest
from reidloop_engine.data.listing import Splits
from reidloop_engine.data.manifest import SEPARATORS, read_manifest
from reidloop_engine.errors import DataError
from tests.support.files import pictures, zipped

CLEAN = """path,person_id,camera,split
img/0.jpg,007,c1,train
img/1.jpg,7,c12,train
img/2.jpg,Zoë,c1,query
img/3.jpg,Zoë,c12,gallery
img/4.jpg,,c1,gallery
"""
IMAGES = pictures(f"site/img/{number}.jpg" for number in range(6))


def site_of(manifest, name="manifest.csv"):
    content = manifest if isinstance(manifest, bytes) else manifest.encode()
    with ingest(io.BytesIO(zipped(IMAGES | {f"site/{name}": content}))) as site:
        return site


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("path,person_id,camera,split", "Path,Person ID,CAMERA,Split").replace("train", "Train"),
        "Export of site 4, March,,\n\n" + CLEAN.replace("img/2", ",,,\n\nimg/2"),
        CLEAN.replace("img/", ".\\img\\"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("007", '"007"'),
        CLEAN + "img/0.jpg,007,c1,train\n",
        CLEAN.replace("path,person_id,camera,split", "img_path,pid,camid,split"),
        CLEAN.replace("path,person_id,camera,split", "File Name,ID,Camera ID,Subset"),
        CLEAN.replace("query", "probe").replace("gallery", "test").replace("train", "Training"),
        CLEAN.replace("Zoë,c1,", "Zoe\u0308\u00a0,\u200bc1,"),
    ],
)
def test_a_manifest_as_people_save_it_gives_the_clean_result(saved):
    site = site_of(saved, "Manifest.CSV")
    assert (site.report.layout, site.report.splits, site.report.people) == ("manifest", Splits(2, 1, 2), 3)
    assert site.train.labels == [("007", "c1", "train"), ("7", "c12", "train")]
    assert site.evaluation.labels == [
        ("Zoë", "c1", "query"),
        ("Zoë", "c12", "gallery"),
        ("", "c1", "gallery"),
    ]
    assert site.report.warnings == [
        "1 images are not in the manifest and were passed over, such as site/img/5.jpg."
    ]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN + "img/0.jpg,8,c1,train", "gives site/img/0.jpg two person ids"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("person_id", "who"), "no header row names the columns path and person_id"),
        (CLEAN.replace("query", "holdout"), "line 4 has the split 'holdout'"),
        (CLEAN.replace("person_id,camera", "pid,identity"), "both 'pid' and 'identity' could be the column"),
        (CLEAN.replace("person_id,camera", "id,frame"), "may be a person's or a track's"),
        (CLEAN.replace("007", "7.0"), "ids '7' and '7.0' seem to be one number"),
        (CLEAN.replace("c12", "1.0").replace("c1", "1"), "camera ids '1' and '1.0'"),
        (CLEAN.replace("query", ""), "line 4: some rows have a split"),
        (CLEAN.replace("007", "Doe, J"), "line 2 has more cells"),
        (CLEAN.replace("camera", "path"), "'path' appears twice"),
        (CLEAN.replace("Zoë,c12", "Ann,c12"), "no valid query"),
        (CLEAN.replace("img/", "pictures/"), "not in the upload"),
        (CLEAN.replace(",7,", ",007,"), "there are 1, and the minimum is 2"),
    ],
)
def test_an_ambiguous_manifest_names_its_cause(saved, cause):
    assert cause in site_of(saved).report.errors[0]


@pytest.mark.parametrize(
    "written",
    ["/home/ana/export/img/", "D:\\Site 4\\img\\", "file:///mnt/img/", "../../data/img/", "site/img/", ""],
)
def test_paths_of_the_machine_that_wrote_the_manifest_are_found(written):
    site = site_of(CLEAN.replace("img/", written))
    assert (site.report.splits, site.train.paths) == (Splits(2, 1, 2), ["site/img/0.jpg", "site/img/1.jpg"])
    assert "were found in 'site/" in site.report.warnings[0] or written == "site/img/"


def test_a_missing_file_never_takes_a_namesakes_place():
    rows = [f"/a/gate/{n}.jpg,{n}" for n in range(4)] + [f"/b/c/yard/{n}.jpg,{n}" for n in range(3)]
    paths = [f"gate/{n}.jpg" for n in range(3)] + [f"yard/{n}.jpg" for n in range(4)] + ["old/gate/3.jpg"]
    listing = listing_of("\n".join(["path,person_id", *rows]).encode(), paths)
    assert [row.path for row in listing.rows] == paths[:6]
    assert [one.path for one in listing.rejected] == ["gate/3.jpg"]
    with pytest.raises(DataError, match="both in 'new/' and in 'old/'"):
        listing_of(b"path,person_id\n/a/gate/1.jpg,1", ["old/gate/1.jpg", "new/gate/1.jpg"])


def test_a_column_that_only_sounds_like_a_known_one_is_passed_over():
    listing = listing_of(b"id,path,person_id,label,set\n1,a.jpg,ana,coat,A", ["a.jpg"])
    assert [row[:4] for row in listing.rows] == [("a.jpg", "ana", "", None)]
    assert listing.warnings == ["These manifest columns were passed over: 'id', 'label', 'set'."]


def test_skipped_queries_and_shared_people_are_counted():
    site = site_of(CLEAN + "img/5.jpg,007,c1,query\n")
    assert site.report.warnings == [
        "1 people are in both training and evaluation, so the scores will be too high.",
        "1 queries have no match in the gallery and were skipped.",
    ]
    assert len(site.evaluation) == 3


def test_without_train_rows_a_site_is_for_evaluation_only():
    site = site_of(CLEAN.replace("train", "gallery"))
    assert (site.train, len(site.evaluation)) == (None, 5)


def listing_of(content, paths=()):
    return read_manifest(
        {path: File(len(content), lambda: io.BytesIO(content)) for path in ("manifest.csv", *paths)}
    )


IDS = st.text(st.characters(exclude_categories=["Cc", "Cs"]), max_size=12).map(clean_id)


@given(
    st.lists(st.tuples(IDS, IDS, st.sampled_from(["train", "query", "gallery"])), max_size=8),
    st.permutations(range(4)),
    st.sampled_from(SEPARATORS),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from([[], [["Site 4"], []]]),
)
def test_any_ids_come_back_from_any_dialect(labels, order, separator, end, quoting, case, encoding, title):
    rows = [(f"{number}.jpg", *label) for number, label in enumerate(labels)]
    header = [case(name) for name in ("path", "person_id", "camera", "split")]
    text = io.StringIO()
    table = csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting)
    table.writerows(title + [[row[column] for column in order] for row in (header, *rows)])
    listing = listing_of(text.getvalue().encode(encoding), [row[0] for row in rows])
    assert ([row[:4] for row in listing.rows], listing.rejected) == (rows, [])


@given(st.binary(max_size=20) | st.text(',;"\r\n\0 /.\\a').map(str.encode), st.integers(0, len(CLEAN)))
def test_a_damaged_manifest_is_read_or_refused_and_names_only_files_of_the_upload(noise, position):
    clean, paths = CLEAN.encode(), [f"img/{number}.jpg" for number in range(5)]
    with suppress(DataError):
        listing = listing_of(clean[:position] + noise + clean[position:], paths)
        assert {row.path for row in listing.rows} <= set(paths)


def test_a_manifest_finds_its_files_in_a_zip_from_windows_or_names_the_cause():
    def report_of(written, packed):
        files = {path.replace("img", "B#ro"): image for path, image in IMAGES.items()}
        files["site/manifest.csv"] = CLEAN.replace("img", written).encode()
        with ingest(io.BytesIO(zipped(files).replace(b"B#ro", packed))) as site:
            return site.report

    assert report_of("Büro", "Büro".encode("cp850")).images == 5
    assert any("code page" in warning for warning in report_of("Bюro", "Bюro".encode("cp866")).warnings)
