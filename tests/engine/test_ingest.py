import io
import zipfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reidloop_engine.data import archives, splits
from reidloop_engine.data.image_set import read_pack, write_pack
from reidloop_engine.data.images import decode
from reidloop_engine.data.ingest import History, ingest
from reidloop_engine.data.listing import Row, Splits
from tests.support.files import person_folders, picture, pictures, tarred, write_folder, zipped
from tests.support.ingesting import site_of

CLUTTER = {"Thumbs.db": b"x", "p0/.DS_Store": b"x", "__MACOSX/p0/c1/._0.jpg": b"x", "README.txt": b"x"}


def error_of(files, **options):
    site = site_of(files, **options)
    assert (site.train, site.evaluation) == (None, None)
    (error,) = site.report.errors
    return error


def labels(site):
    return Counter([*site.train.labels, *site.evaluation.labels])


def test_every_container_and_wrapping_gives_the_same_site(tmp_path):
    files = person_folders()
    clean = site_of(files)
    assert (clean.report.layout, clean.report.images, clean.report.people) == ("folders", 40, 10)
    assert (clean.report.cameras, clean.report.splits) == (2, Splits(32, 4, 4))
    assert clean.report.warnings == clean.report.rejected == []

    wrapped = {f"export/site/{name}": content for name, content in (files | CLUTTER).items()}
    dotted = {f"./{name}": content for name, content in reversed(files.items())}
    windows = {name.replace("/", "\\").replace("jpg", "JPG"): content for name, content in files.items()}
    for variant in (wrapped, windows, tarred(dotted), tarred(wrapped, "w:gz")):
        site = site_of(variant)
        assert (site.report, labels(site)) == (clean.report, labels(clean))
    with ingest(write_folder(wrapped, tmp_path)) as site:
        assert (site.report, labels(site)) == (clean.report, labels(clean))


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: tarred(files, "w:gz")])
def test_training_images_keep_their_bytes_and_evaluation_heads_are_blurred(pack):
    files = {path: picture(seed, (64, 128), "PNG") for seed, path in enumerate(person_folders(4))}
    stored = io.BytesIO()
    with ingest(io.BytesIO(pack(files))) as site:
        write_pack(site.train, stored)
        evaluated = np.asarray(decode(site.evaluation.read(0)), float)
    train = read_pack(stored)
    for index, label in enumerate(train.labels):
        own = [
            content
            for path, content in files.items()
            if path.startswith(f"{label.person_id}/{label.camera}/")
        ]
        assert train.read(index) in own
    assert evaluated[2:22, 16:48].std() < 0.2 * evaluated[40:].std()


def test_market_drops_junk_keeps_distractors_and_passes_over_ground_truth():
    site = site_of(
        pictures(
            f"Market/{path}"
            for path in [
                "bounding_box_train/0003_c1s1_000451_03.jpg",
                "bounding_box_train/0122_c12_f0046985.jpg",
                "query/0007_c1s1_000001_00.jpg.jpg",
                "bounding_box_test/0007_c12s1_000002_00.jpg",
                "bounding_box_test/0000_c1s1_000003_00.jpg",
                "bounding_box_test/-1_c1s1_000004_00.jpg",
                "bounding_box_test/holiday.jpg",
                "gt_bbox/0007_c1s1_000001_00.jpg",
            ]
        )
    )
    report = site.report
    assert (report.layout, report.images, report.people, report.cameras) == ("market", 5, 3, 2)
    assert set(labels(site)) == {
        ("0003", "1", "train"),
        ("0122", "12", "train"),
        ("0007", "1", "query"),
        ("0007", "12", "gallery"),
        ("", "1", "gallery"),
    }
    (rejected,) = report.rejected
    assert rejected.path == "Market/bounding_box_test/holiday.jpg"
    assert "0002_c1s1_000451_03.jpg" in rejected.reason


@pytest.mark.parametrize(
    ("layout", "paths", "cameras"),
    [
        ("market", [f"all/{p:04d}_c{c}s1_000001_00.jpg" for p in range(1, 11) for c in (1, 2)], {"1", "2"}),
        ("viper", [f"VIPeR/cam_{c}/{p:03d}_45.bmp" for p in range(10) for c in "ab"], {"cam_a", "cam_b"}),
        ("cuhk01", [f"campus/{p:04d}{shot:03d}.png" for p in range(10) for shot in (2, 3)], {"1", "2"}),
        ("folders", [f"{p}/cam_{c}/{p}_45.bmp" for p in range(10) for c in "ab"], {"cam_a", "cam_b"}),
    ],
)
def test_layouts_without_a_split_hold_out_whole_people(layout, paths, cameras):
    site = site_of(pictures(paths))
    assert (site.report.layout, site.report.people, site.report.splits) == (layout, 10, Splits(16, 2, 2))
    assert {label.camera for label in site.train.labels} == cameras
    assert not site.train.by_person.keys() & site.evaluation.by_person.keys()


def test_a_zip_that_does_not_flag_its_utf8_names_keeps_them():
    unflagged = zipped({f"Jos__-{path}": image for path, image in person_folders().items()})
    assert "José-p0" in {
        label.person_id for label in labels(site_of(unflagged.replace(b"Jos__", "José".encode())))
    }


@pytest.mark.parametrize("container", ["zip", "tar", "folder"])
def test_names_in_a_windows_code_page_keep_their_people_apart(container, tmp_path):
    def saved_by_windows(rename):
        files = {rename(path): image for path, image in person_folders().items()}
        if container == "folder":
            return write_folder(files, tmp_path / str(len(list(tmp_path.iterdir()))))
        if container == "tar":
            return io.BytesIO(tarred(files))
        archive = zipped(
            {path.replace("\udc82", "#").replace("\udc8a", "%"): one for path, one in files.items()}
        )
        return io.BytesIO(archive.replace(b"Jos#", b"Jos\x82").replace(b"Jos%", b"Jos\x8a"))

    with ingest(saved_by_windows(lambda path: f"Jos\udc82/{path}")) as site:
        assert site.report == site_of(person_folders()).report, "a wrapper's name does not matter"
    with ingest(
        saved_by_windows(lambda path: path.replace("p0", "Jos\udc82").replace("p1", "Jos\udc8a"))
    ) as site:
        assert {"José", "Josè"} < {label.person_id for label in labels(site)}
        assert "code page 437" in site.report.warnings[0]


def test_every_format_is_read_in_any_letter_case():
    formats = [("JPG", "JPEG"), ("Jpeg", "JPEG"), ("PNG", "PNG"), ("Bmp", "BMP"), ("webP", "WEBP")]
    files = {
        f"p{person}/c{shot}/0.{suffix}": picture(5 * person + shot, format=format)
        for person in range(5)
        for shot, (suffix, format) in enumerate(formats)
    }
    report = site_of(files).report
    assert (report.images, report.rejected, report.warnings) == (25, [], [])


def test_one_camera_is_accepted_and_labelled():
    site = site_of(person_folders(cameras=["gate"], shots=3))
    assert (site.report.cameras, site.single_camera) == (1, True)
    assert "single-camera" in site.report.warnings[0]


def test_ids_are_text_and_junk_ids_belong_to_their_layout():
    people = ["3", "03", "122", "-1", "0000", "<script>", "=SUM(A1)"]
    site = site_of(pictures(f"{person}/{camera}/0.jpg" for person in people for camera in ("c1", "c12")))
    assert {label[:2] for label in labels(site)} == {(one, own) for one in people for own in ("c1", "c12")}


def test_a_named_layout_overrides_detection():
    files = pictures(f"{p}/{p:04d}_c{c}s1_000001_00.jpg" for p in range(1, 11) for c in (1, 2))
    files["manifest.csv"] = b"nonsense"
    assert "manifest.csv" in error_of(files)
    assert site_of(files, layout="folders").report.people == 10


def test_without_cameras_an_image_never_matches_itself():
    site = site_of(pictures(f"p{person}/{shot}.jpg" for person in range(10) for shot in range(3)))
    assert (site.report.cameras, site.single_camera) == (0, True)
    assert "single-camera" in site.report.warnings[1]
    assert len({label.camera for label in site.evaluation.labels}) == len(site.evaluation) == 6


def test_bad_images_are_rejected_by_name_until_they_are_too_many():
    bad = {"p0/c1/empty.jpg": b"", "p0/c1/cut.jpg": picture()[:-200], "p0/c1/dot.png": picture(size=(1, 1))}
    report = site_of(person_folders() | bad | {"logo.png": picture()}).report
    reasons = {entry.path: entry.reason for entry in report.rejected}
    assert (report.images, report.errors) == (40, [])
    assert reasons.keys() == {*bad, "logo.png"}
    assert "empty" in reasons["p0/c1/empty.jpg"]
    assert "damaged" in reasons["p0/c1/cut.jpg"]
    assert "1x1" in reasons["p0/c1/dot.png"]

    many = {f"p1/c1/bad{number}.jpg": b"text" for number in range(11)}
    assert "11 of 51 images were rejected" in error_of(person_folders() | many)


@pytest.mark.parametrize(
    ("upload", "cause"),
    [
        (b"plain text", "is not a zip, tar or tar.gz"),
        (zipped(person_folders())[:-100], "broken"),
        (tarred(person_folders(), "w:gz")[:5000], "broken"),
        (tarred(person_folders())[:30500], "broken"),
        (tarred(person_folders())[: 30 * 2048], "broken"),
        (tarred(person_folders(), "w:gz")[:-8] + bytes(8), "broken"),
        (zipped(person_folders())[:700] + zipped(person_folders())[1500:], "broken"),
        (zipped({"site.zip": zipped(person_folders())}), "an archive inside an archive is not opened"),
        (zipped({f"p{n // 2}/{n}.jpg": picture(n // 2) for n in range(20)}), "Too few people to evaluate on"),
        (zipped({"notes.txt": b"x"}), "holds no JPEG"),
        (zipped(pictures(["a.jpg", "b.jpg"])), "Unknown layout"),
        (
            zipped(pictures(f"{split}/{p}/0.jpg" for split in ("train", "extra") for p in range(9))),
            "name splits",
        ),
        (
            zipped(pictures(f"c{camera}/{p}/0.jpg" for camera in range(5) for p in range(9))),
            "which level is which",
        ),
        (zipped(pictures(f"c{camera}/{n}.jpg" for camera in range(5) for n in range(9))), "name cameras"),
        (zipped(person_folders(3)), "the upload has 3, and the minimum is 4"),
        (zipped(person_folders(9, ["c1"], 1)), "Too few people to evaluate on"),
        (zipped({"../escape.jpg": picture()}), "leaves the archive"),
        (tarred({"/etc/escape.jpg": picture()}), "leaves the archive"),
        (zipped({"C:\\escape.jpg": picture()}), "leaves the archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_upload_names_its_cause(upload, cause):
    assert cause in error_of(upload)


def test_links_and_uploads_past_the_limits_are_refused(monkeypatch):
    link = zipfile.ZipInfo("p0/c1/link.jpg")
    link.external_attr = 0o120777 << 16
    assert "is a link" in error_of({link: b"target"})
    monkeypatch.setattr(archives, "MAX_ENTRIES", 39)
    assert "limit of 39 files" in error_of(person_folders())


def test_later_footage_respects_who_was_trained_on_and_who_was_held_out():
    files, everyone = person_folders(), {f"p{person}" for person in range(10)}
    site = site_of(files, history=History(evaluation_people=frozenset({"p1", "p2"})))
    assert (set(site.train.by_person), site.evaluation) == (everyone - {"p1", "p2"}, None)
    site = site_of(files, history=History(trained_people=frozenset(everyone - {"p8", "p9"})))
    assert set(site.evaluation.by_person) == {"p8", "p9"}


@pytest.mark.parametrize(("people", "new", "held"), [(30, 0, 0), (30, 3, 0), (30, 6, 6), (3, 3, 0)])
def test_a_learned_site_with_too_few_newcomers_is_learned_whole(people, new, held):
    known = frozenset(f"p{person}" for person in range(new, people))
    site = site_of(person_folders(people), history=History(known, can_be_estimated=True))
    assert len(site.train.by_person) == people - held
    assert (len(site.evaluation.by_person) if site.evaluation else 0) == held
    assert any("by an estimate" in warning for warning in site.report.warnings) == (not held)


@pytest.mark.parametrize(
    ("people", "trained", "stored", "held"),
    [(30, 0, 0, 6), (30, 27, 0, 3), (30, 29, 0, 0), (30, 20, 10, 10), (30, 20, 2, 6), (3, 0, 0, 0)],
)
def test_new_footage_is_judged_on_people_who_were_never_trained_on(people, trained, stored, held):
    names = [f"p{person}" for person in range(people)]
    history = History(frozenset(names[:trained]), frozenset(["gone", *names[people - stored :]]))
    site = site_of(person_folders(people), history=history)
    tested = set(site.new_footage.by_person if site.new_footage else ())
    assert (len(tested), set(site.train.by_person)) == (held, set(names) - tested)
    assert history.evaluation_people - {"gone"} <= tested <= set(names[trained:])
    assert ["no score on its own footage" in one for one in site.report.warnings] == [True] * (not held)


def test_an_evaluation_set_stays_under_its_cap_and_spans_people(monkeypatch):
    monkeypatch.setattr(splits, "MAX_MADE_EVALUATION_IMAGES", 80)
    site = site_of(person_folders(30, shots=5), train=False)
    assert site.train is None
    assert (len(site.evaluation), len(site.evaluation.by_person)) == (80, 20)
    assert site.report.warnings == ["The evaluation set keeps 80 of its 300 images."]


@given(st.lists(st.tuples(st.sampled_from("abcdefg"), st.sampled_from("123")), max_size=60))
def test_a_made_split_never_shares_a_person_and_every_query_has_a_match(images):
    rows = splits.hold_out([Row(f"{n}.jpg", *image) for n, image in enumerate(images)], everyone=False)
    people = {
        split: {row.person_id for row in rows if row.split == split}
        for split in ("train", "query", "gallery")
    }
    assert len(rows) == len(images)
    assert people["query"] == people["gallery"]
    assert not people["train"] & people["query"]
