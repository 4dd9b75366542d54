"""Searching and enrolling with a whole frame or a photo, and where a result leads."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest
import skimage.data
from PIL import ExifTags, Image

from reidloop import ApiError, Client
from reidloop_engine.data.images import decode
from reidloop_services.core.settings import Settings
from reidloop_services.models.detection import DetectorProcess, NoDetectorError, PersonFinder, is_crop
from reidloop_services.models.schemas import Photo
from tests.api.test_access import new_key
from tests.api.test_people import LOOKS, group
from tests.dashboard.conftest import sign_in  # noqa: F401
from tests.support.commands import run
from tests.support.deployment import KEY, configured
from tests.support.files import picture, saved
from tests.support.learning import add_version
from tests.support.modes import both_modes
from tests.support.pages import images, words
from tests.support.scenes import LEFT, RIGHT, find_figures, frame, scene, stand_in_for_detector
from tests.support.servers import wait_for
from tests.support.video import COLOURS

SUMMER = datetime(2026, 7, 1, 13, 32, 5, tzinfo=UTC)
CUT = {"recording": "ch01_20260701_143000", "second": 125.0, "box": RIGHT, "first_frame": 876}
TEMPLATE = "https://nvr.example:8443/play/{camera}?file={recording}&at={time}#t={second}"


@pytest.fixture
def connect(context, serve):
    add_version(context)

    def connected(**settings):
        client = Client(str(serve(configured(context, **settings)).base_url), KEY)
        client.put_gallery("g", keep_images=True)
        return client

    return connected


@pytest.fixture
def asked(monkeypatch):
    return stand_in_for_detector(monkeypatch)


@pytest.fixture
def client(connect, asked):
    with connect() as client:
        yield client


def refusal(call, *arguments, **options):
    with pytest.raises(ApiError) as refused:
        call(*arguments, **options)
    return refused.value


def command_for(client):
    return lambda *words: run(*words, environment={"REIDLOOP_URL": client._api.url, "REIDLOOP_API_KEY": KEY})


def test_crops_are_told_from_frames_and_photos_by_their_size():
    crops = [(64, 128), (224, 224), (384, 384), (288, 384), (512, 1024), (700, 1100), (900, 2400), (200, 90)]
    others = [(352, 288), (320, 180), (1920, 1080), (360, 640), (480, 640), (3024, 4032), (1170, 2532)]
    others += [(640, 640), (640, 720), (576, 704)]
    assert [size for size in crops + others if is_crop(*size)] == crops


def test_the_one_person_of_a_frame_is_used_and_nothing_else_is_kept(client, asked):
    (red,) = client.enrol("g", frame(LEFT), person_id="red")
    kept = decode(client.item_image("g", red["id"]))
    assert (red["box"], kept.size, kept.getcolors()) == (LEFT, (60, 160), [(60 * 160, COLOURS[0])])
    green, crop = client.enrol("g", [frame(LEFT, RIGHT), picture()], box=[RIGHT, None])
    assert (green["box"], "box" in crop, len(asked)) == (RIGHT, False, 1)

    found = client.search("g", frame(RIGHT))
    assert (found["box"], "box_note" in found, found["matches"][0]["item_id"]) == (RIGHT, False, red["id"])
    for box in (RIGHT, "412,180,44,121", "[412.2, 180, 43.9, 121]", np.array(RIGHT, np.float32)):
        found = client.search("g", frame(LEFT, RIGHT), box=box)
        assert (found["box"], found["matches"][0]["item_id"]) == (RIGHT, green["id"])
    assert client.search("g", frame(), box=[-10, 300, 60, 120])["box"] == [0, 300, 50, 100]
    assert ("box" in client.search("g", picture()), len(asked)) == (False, 2)


def test_several_people_or_none_are_refused_wherever_a_photo_names_someone(client, tmp_path):
    people = [{"box": LEFT, "confidence": 0.99}, {"box": RIGHT, "confidence": 0.99}]
    assert (client.detect(frame(LEFT, RIGHT)), client.detect(frame())) == (people, [])
    calls = (
        lambda image, **box: client.search("g", image, **box),
        lambda image, **box: client.enrol("g", image, **box)[0],
        lambda image, **box: client.erasure_candidates(image, gallery="g", **box),
    )
    for call in calls:
        several = refusal(call, frame(LEFT, RIGHT))
        assert (several.status, several.code, several.people) == (422, "several_people", people)
        assert "100,120,60,160; 412,180,44,121" in several.detail
        assert refusal(call, frame()).code == "no_person"
        assert call(frame(LEFT, RIGHT), box=RIGHT)["box"] == RIGHT
    assert client.gallery("g")["item_count"] == 1

    (path := tmp_path / "frame.png").write_bytes(frame(LEFT, RIGHT))
    command = command_for(client)
    assert "412,180,44,121" in command("detect", path)
    for arguments in (["search", "g"], ["gallery", "enrol", "g"]):
        assert "box 100,120,60,160 was used" in command(*arguments, path, "--box", "100,120,60,160")


def test_a_box_that_cannot_be_meant_is_refused(client):
    for box in ("1,2,3", "a,b,c,d", "0,0,nan,9", "0,0,-50,50", "0,0,4,50", "700,0,50,50", "412,180,456,301"):
        assert refusal(client.search, "g", frame(), box=box).code == "invalid_box", box
    assert refusal(client.search, "g", [frame()] * 3, box=[LEFT, RIGHT]).code == "field_count"
    assert refusal(client.search, "g", item_id=1, box=LEFT).code == "invalid_request"
    assert refusal(client.search, "g", b"no image", box=LEFT).code == "unreadable_image"
    assert refusal(client.detect, frame()[:200]).code == "unreadable_image"


def test_a_phones_photo_of_48_megapixels_is_turned_upright_and_scaled(client, asked):
    box, exif = [1200, 3200, 1600, 4000], Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    on_its_side = scene([3200, 6000 - 1200 - 1600, 4000, 1600], size=(8000, 6000))
    (item,) = client.enrol("g", saved(on_its_side, "JPEG", exif=exif))
    assert (item["box"], asked) == (pytest.approx(box, abs=8), [(1500, 2000)])
    kept = np.asarray(decode(client.item_image("g", item["id"])), int)
    assert kept.shape[0] == 1024
    assert np.abs(kept[8:-8, 8:-8] - COLOURS[0]).max() < 10


def test_a_large_crop_is_used_whole_whoever_stands_behind(client):
    for boxes, noted in (([[40, 20, 640, 1160], [700, 100, 60, 160]], False), ([], True)):
        crop = frame(*boxes, size=(800, 1200))
        (item,) = client.enrol("g", crop)
        assert (item["box"], "box_note" in item) == ([0, 0, 800, 1200], noted)
        assert client.item_image("g", item["id"]) == crop


def test_crops_and_boxes_need_no_detector(connect):
    with connect(detector="not a name") as client:
        refused = refusal(client.search, "g", frame(LEFT))
        assert (refused.status, refused.code) == (503, "detector_unavailable")
        assert "REIDLOOP_PRETRAINED_DIR" in refused.detail
        assert "cannot be had" in client.enrol("g", frame(size=(800, 1200)))[0]["box_note"]
        assert client.search("g", frame(LEFT), box=LEFT)["box"] == LEFT
        assert len(client.search("g", picture())["matches"]) == 1


def test_a_stuck_detector_holds_up_no_other_search_and_has_a_deadline(connect, monkeypatch):
    go = threading.Event()
    asked = stand_in_for_detector(monkeypatch, lambda picture: (go.wait(120), find_figures(picture))[1])
    with connect(max_queued_requests=3) as client, ThreadPoolExecutor(1) as pool:
        try:
            (item,) = client.enrol("g", picture())
            waiting = pool.submit(client.search, "g", frame(LEFT))
            wait_for(lambda: asked, "the detector to be asked")
            turned_away = client._api.http.post("/v1/galleries/g/search", files={"image": frame(LEFT)})
            assert (turned_away.json()["code"], turned_away.headers["retry-after"]) == ("busy", "1")
            for query in ({"images": picture()}, {"item_id": item["id"]}, {"images": frame(), "box": LEFT}):
                assert client.search("g", **query)["matches"]
            assert not waiting.done()

            hasty = PersonFinder(Settings(wait_seconds=0.01))
            with pytest.raises(TimeoutError, match="for the detector"):
                hasty.people_in(Photo("frame", frame(LEFT)))
        finally:
            go.set()
        assert waiting.result()["box"] == LEFT


@pytest.mark.slow
def test_the_real_detector_answers_from_its_process_which_is_ended_if_it_hangs():
    photo = Image.new("RGB", (768, 512), "grey")
    photo.paste(Image.fromarray(skimage.data.astronaut()), (256, 0))
    detect = DetectorProcess(Settings(detector_megapixels=0.06, update_niceness=0, wait_seconds=1e-4))
    try:
        rows = detect(photo)
        assert rows[rows[:, 4].argmax(), :4] == pytest.approx((270, 15, 620, 510), abs=50)
        with pytest.raises(NoDetectorError, match="crashed or hung"):
            detect(photo)
    finally:
        detect.stop()


def test_a_template_cannot_lead_anywhere_but_to_its_own_host(client):
    for template in (
        "javascript:alert(1)",
        "//nvr/{camera}",
        "https://{camera}/",
        "https://nvr{camera}",
        "https://admin:secret@nvr/",
        "https://nvr/{camera.__class__}",
        "https://nvr/{person_id}",
        "https://nvr/a b",
    ):
        assert refusal(client.put_gallery, "g", recording_url=template).status == 422, template
    client.put_gallery("g", recording_url="http://nvr#{camera}")
    assert client.put_gallery("g", retention_days=9)["recording_url"] == "http://nvr#{camera}"
    assert client.put_gallery("g", recording_url=None)["recording_url"] is None


@both_modes
def test_matches_and_sightings_link_to_their_moment(client, context):
    client.put_gallery("g", group_people=True, recording_url=TEMPLATE)
    odd = {"camera": "a/b?c#d&e é", "metadata": {"recording": "../{camera}", "second": 0.25}}
    labels = [{}, odd, {"camera": ".."}, {"metadata": {"recording": ["x"]}}, {"captured_at": None}]
    usual = {"vector": LOOKS[0], "person_id": "ann", "camera": "ch01", "captured_at": SUMMER, "metadata": CUT}
    ids = [one["id"] for one in client.enrol_vectors("g", [usual | one for one in labels], model_version=1)]
    group(context)
    play, at = "https://nvr.example:8443/play/", "&at=2026-07-01T13%3A32%3A05Z#t="
    urls = [
        f"{play}ch01?file=ch01_20260701_143000{at}125",
        f"{play}a%2Fb%3Fc%23d%26e%20%C3%A9?file=..%2F%7Bcamera%7D{at}0.25",
        *[None] * 3,
    ]
    (person,) = client.people("g")
    for found in (
        client.search("g", item_id=ids[0])["matches"],
        client.person("g", person["id"])["sightings"],
    ):
        assert {one["item_id"]: one["url"] for one in found} == dict(zip(ids, urls, strict=True))


def test_the_command_and_an_investigators_pages_show_the_moment(api, client, context, sign_in, monkeypatch):  # noqa: F811
    command = command_for(client)
    command("gallery", "create", "g", "--group-people", "--recording-url", TEMPLATE)
    (item,) = client.enrol("g", picture(), camera="ch01", captured_at=SUMMER, metadata=CUT)
    group(context)
    (person,) = client.people("g")
    try:
        monkeypatch.setenv("TZ", "GMT0BST,M3.5.0/1,M10.5.0")
        time.tzset()
        printed = command("search", "g", "--item", item["id"]), command("people", "show", "g", person["id"])
    finally:
        monkeypatch.delenv("TZ")
        time.tzset()
    for text in printed:
        assert "2026-07-01 14:32:05 BST ch01_20260701_143000 125.0" in " ".join(text.split())
        assert ("#t=125\n" in text, "first_frame" in text) == (True, False)

    guard = sign_in(new_key(api, "investigator"))
    results = guard.post("/ui/galleries/g/search", data={"item_id": item["id"]})
    ranking = client.search("g", item_id=item["id"])
    ranking["matches"][0]["url"] = "javascript:alert(1)"
    again = guard.post("/ui/galleries/g/search/again", data={"ranking": json.dumps(ranking)})
    assert "nvr.example" not in results.text.partition("</template>")[0], "the browser's history keeps that"
    for page in (results, again, guard.get(f"/ui/galleries/g/people/{person['id']}")):
        assert "13:32:05 UTC Recording ch01_20260701_143000 Second 125.0" in words(page)
        assert 'href="https://nvr.example:8443/play/ch01?file=' in page.text
        assert guard.get(*images(page)).is_success
        assert not any(control in words(page) for control in ("Merge", "Split", "Erase"))
    command("gallery", "create", "g", "--recording-url", "")
    assert client.gallery("g")["recording_url"] is None


def test_the_command_creates_the_gallery_that_it_imports_into(client, tmp_path):
    (tmp_path / "1.jpg").write_bytes(picture())
    command = command_for(client)
    assert "Created the gallery new" in command("gallery", "import", "new", tmp_path)
    assert "Created" not in command("gallery", "import", "g", tmp_path)
    assert client.gallery("g")["keep_images"]
