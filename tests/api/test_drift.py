"""A gallery tells from its vectors which cameras have changed, or are new."""

from datetime import UTC, datetime, timedelta
from threading import Event

import numpy as np
import pytest
from sqlalchemy import func, select, update

from benchmarks.changes import knock
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.data.images import decode, encode_png
from reidloop_engine.search import unit_rows
from reidloop_services.core.db.base import now
from reidloop_services.galleries.drift import NEWS, describe_cameras, note_learned_cameras, watched_cameras
from reidloop_services.galleries.enrolment import enrol, enrol_vectors
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.personal_data import expire_gallery_items
from reidloop_services.galleries.schemas import GalleryOptions, GivenVectors
from reidloop_services.galleries.service import put_gallery
from reidloop_services.galleries.tables import CameraWatch, GalleryItem, LearnedCameras
from reidloop_services.galleries.vectors import as_base64
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.models.schemas import Photo
from reidloop_services.models.serving import ModelServer
from reidloop_services.models.tables import Version
from reidloop_services.privacy.erasure import delete_gallery
from reidloop_services.updates.stages.publish import switch_to
from reidloop_worker.background import CameraWatcher
from tests.api.test_watching import scrape
from tests.dashboard.conftest import sign_in  # noqa: F401
from tests.support import commands
from tests.support.deployment import KEY
from tests.support.events import listen_for
from tests.support.jobs import accept, claim
from tests.support.learning import RECIPE, add_mirrored_child, add_version, go_live, start
from tests.support.modes import both_modes
from tests.support.pages import table_rows, words

NAME, MONDAY = "the <b>lobby", datetime(2026, 3, 2, tzinfo=UTC)
WIDTH = RECIPE.network.dimension
TRAITS = unit_rows(np.random.default_rng(0).normal(size=(20, WIDTH)).astype(np.float32))
USUAL, KNOCKED, NIGHT, ELSEWHERE = 0.4 * unit_rows(np.random.default_rng(1).normal(size=(4, WIDTH)))


class Site:
    """People differ in twenty traits, and a camera adds its look and some noise to each."""

    def __init__(self, context):
        self.context, self.random, self.version, self.signs = context, np.random.default_rng(2), 1, {1: 1}
        add_version(context)
        put_gallery(context, NAME, GalleryOptions())

    def vectors(self, look, count=100, people=None):
        traits = np.resize(self.random.normal(0, 0.2, (people or count, len(TRAITS))), (count, len(TRAITS)))
        noise = self.random.normal(0, 0.5 / WIDTH**0.5, (count, WIDTH))
        return unit_rows((traits @ TRAITS + look + noise).astype(np.float32))

    def send(self, camera, look, day=None, hour=9, count=100, people=None):
        start = None if day is None else MONDAY + timedelta(days=day, hours=hour)
        items = [
            {
                "vector": as_base64(one),
                "camera": camera,
                "captured_at": start and start + timedelta(seconds=at),
            }
            for at, one in enumerate(self.vectors(look, count, people) * self.signs[self.version])
        ]
        enrol_vectors(self.context, NAME, GivenVectors(model_version=self.version, items=items))

    def states(self):
        """After the worker's check. What it stored must agree with the reply."""
        CameraWatcher(self.context, NoRest()).look_once()
        found = {one.camera: one.reason or one.drifted for one in describe_cameras(self.context, NAME).items}
        with self.context.db.read() as session:
            for _, _, watch in watched_cameras(session):
                assert found[watch.camera] == (watch.reason or watch.is_drifted)
        return found

    def learn(self, **looks):
        """Make the live version's child from footage with these cameras, and give its number."""
        rows = [(name, one) for name, own in looks.items() for look in own for one in self.vectors(look, 75)]
        images = ImageSet([Label("", name) for name, _ in rows], lambda at: rows[at][1].tobytes())

        def embed(version, some):
            made = [np.frombuffer(some.read(at), np.float32) for at in range(len(some))]
            return np.stack(made) * self.signs[version]

        with self.context.db.read() as session:
            number = session.scalar(select(func.max(Version.version))) + 1
        job = accept(self.context, f"site-{number}")
        note_learned_cameras(Attempt(self.context, claim(self.context, job, "ingest")), [images], embed)
        add_mirrored_child(self.context, number, self.version)
        turned = np.random.default_rng(number).choice(np.float32([-1, 1]), WIDTH)
        self.signs[number] = self.signs[self.version] * turned
        with self.context.db.write() as session:
            session.get_one(Version, number).job_id = job.id
        return number

    def promote(self, number):
        with self.context.db.write() as session:
            switch_to(session, session.get_one(Version, number))
        self.version = number


class NoRest(Event):
    def wait(self, timeout=None):
        return False


@pytest.fixture
def site(context, monkeypatch):
    monkeypatch.setattr("reidloop_services.galleries.drift.REPLY_SECONDS", 600)  # for a busy machine
    return Site(context)


@both_modes
def test_a_changed_camera_is_named_once_and_everywhere_until_it_is_as_it_was(site, context, api, sign_in):  # noqa: F811
    def command():
        environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
        return " ".join(commands.run("gallery", "cameras", NAME, environment=environment).split())

    heard, browser = listen_for(context, "camera.drifted"), sign_in()
    assert command() == "No item of this gallery names a camera."
    for camera in ("door", "<gate>"):
        site.send(camera, USUAL, day=0)
    site.send("yard", USUAL, day=0, count=3)
    assert site.states() == {"<gate>": None, "door": None, "yard": None}
    site.send("door", USUAL, day=7)
    site.send("<gate>", KNOCKED, day=7)

    gate, door, yard = api.get(f"/v1/galleries/{NAME}/cameras").json()["items"]  # before the worker's check
    assert (gate["items"], gate["drifted"], gate["since"]) == (200, True, "2026-03-09T09:00:00Z")
    assert (door["drifted"], yard["drifted"], yard["drift"]) == (False, None, None)
    assert door["drift"] < 0.05 < 0.3 < gate["drift"]
    site.states()
    site.send("<gate>", KNOCKED, day=8)
    assert site.states() == {"<gate>": "changed", "door": False, "yard": None}
    event = {"gallery": NAME, "camera": "<gate>", "reason": "changed", "drift": gate["drift"]}
    assert heard() == [("camera.drifted", event)]
    metrics = scrape(api)
    assert [metrics["camera_drifted", camera, NAME] for camera in ("<gate>", "door")] == [1, 0]
    assert metrics["camera_drift", "door", NAME] == door["drift"]
    assert f"Camera <gate> of {NAME} has changed The gallery keeps no images" in words(browser.get("/"))
    assert "The gallery keeps no images" in command()

    put_gallery(context, NAME, GalleryOptions(keep_images=True))
    assert f"--from-gallery '{NAME}' --captured-after 2026-03-09T09:00:00Z" in command()
    rows = table_rows(browser.get(f"/ui/galleries/{NAME}"), "Cameras' drift")
    assert (
        "Changed Update its site from the gallery, with what was captured after 2026-03-09 09:00" in rows[0]
    )
    assert (rows[1][-9:], rows[2][-23:]) == ("Unchanged", "Too little is known yet")

    site.send("<gate>", USUAL, day=9)
    assert site.states()["<gate>"] is False
    assert "has changed" not in words(browser.get("/"))
    assert api.get("/v1/galleries/none/cameras").status_code == 404


def test_a_reply_leaves_a_few_new_items_to_the_worker(site, context):
    for _ in range(2):
        site.send("door", USUAL)
    site.states()
    with context.db.write() as session:
        session.execute(update(CameraWatch).values(drift=0.5))  # This shows whether it is measured again.
    for count, is_measured in ((NEWS - 1, False), (1, True)):
        site.send("door", USUAL, count=count)
        assert (describe_cameras(context, NAME).items[0].drift != 0.5) == is_measured


def test_items_that_came_in_bulk_with_no_times_are_compared_in_their_order(site):
    site.send("gate", USUAL, count=200)
    assert site.states() == {"gate": False}
    site.send("gate", KNOCKED)
    assert site.states() == {"gate": "changed"}


@pytest.mark.parametrize("days", [(None, None), (0, 7)])
def test_a_change_is_seen_where_most_items_came_after_it_and_before_any_check(site, days):
    for camera, later in (("door", USUAL), ("gate", KNOCKED)):
        site.send(camera, USUAL, days[0], count=120)
        site.send(camera, later, days[1], count=400)
    assert site.states() == {"door": False, "gate": "changed"}


@pytest.mark.parametrize("is_learned", [False, True])
def test_a_change_in_a_cameras_first_minutes_is_seen_and_outlasts_the_hour(site, is_learned):
    for camera in ("door", "gate"):
        site.send(camera, USUAL, day=0, hour=9.9, count=200)
    if is_learned:
        site.promote(site.learn(door=[USUAL], gate=[USUAL]))
    for hour in (10, 10.1):
        site.send("door", USUAL, day=0, hour=hour)
        site.send("gate", KNOCKED, day=0, hour=hour)
        assert site.states() == {"door": False, "gate": "changed"}
    site.promote(site.learn(gate=[KNOCKED]))
    site.send("gate", KNOCKED, day=0, hour=10.2)
    site.send("door", NIGHT, day=0, hour=22)
    assert site.states() == {"door": False, "gate": False}


def test_night_raises_nothing_and_does_not_clear_a_change_that_shows_by_day(site):
    for camera, at_night in (("busy", 100), ("quiet", 5), ("shut", 0)):
        site.send(camera, USUAL, day=0, hour=9)
        if at_night:
            site.send(camera, NIGHT, day=0, hour=22, count=at_night)
    assert set(site.states().values()) == {None}
    for look, hour in ((USUAL, 9), (NIGHT, 22)):
        for camera in ("busy", "quiet", "shut"):
            site.send(camera, look, day=1, hour=hour, count=200)
        assert set(site.states().values()) == {False}
    site.send("busy", NIGHT, day=200, hour=9)  # The sun rises later now.
    assert site.states()["busy"] is False

    site.send("busy", KNOCKED, day=201, hour=9)
    assert site.states()["busy"] == "changed"
    site.send("busy", NIGHT, day=201, hour=22)
    assert site.states()["busy"] == "changed"


@pytest.mark.parametrize(("count", "people"), [(10, 10), (100, 1), (100, 3)])
def test_a_quiet_week_raises_nothing_whether_it_comes_first_or_last(site, count, people):
    for day, (first, last) in enumerate([((100, None), (count, people)), ((count, people), (100, None))]):
        site.send("gate", USUAL, 7 * day, 9, *first)
        site.send("door", USUAL, 7 * day, 9, *last)
    assert not any(site.states().values())


def test_a_change_is_seen_across_a_new_version_which_itself_raises_nothing(site):
    for camera in ("door", "gate"):
        site.send(camera, USUAL, day=0)
    site.promote(site.learn(hall=[ELSEWHERE]))
    site.send("door", USUAL, day=7)
    site.send("gate", KNOCKED, day=7)
    assert site.states() == {"door": False, "gate": "changed"}


def test_only_a_live_version_that_learned_the_changed_footage_clears_it(site):
    site.send("gate", USUAL, day=0)
    site.send("gate", KNOCKED, day=7)
    assert site.states() == {"gate": "changed"}
    for unhelpful in (ELSEWHERE, USUAL):  # another site's camera of that name, and the old footage again
        site.promote(site.learn(gate=[unhelpful]))
        assert site.states() == {"gate": "changed"}
    before, number = site.version, site.learn(camera_2=[USUAL, KNOCKED])
    assert site.states() == {"gate": "changed"}
    site.promote(number)
    assert site.states() == {"gate": False}
    site.send("gate", KNOCKED, day=14)
    assert site.states() == {"gate": False}
    site.promote(before)
    assert site.states() == {"gate": "changed"}


def test_a_camera_that_came_after_a_version_is_new_until_an_update_learns_it(site):
    site.send("door", USUAL, day=0)
    site.send("gate", KNOCKED, day=0)
    assert site.states() == {"door": None, "gate": None}  # The version learned neither.
    site.promote(site.learn(door=[USUAL]))
    site.send("yard", ELSEWHERE, day=7)
    assert site.states() == {"door": False, "gate": None, "yard": "new"}
    site.promote(site.learn(yard=[NIGHT]))
    assert site.states()["yard"] == "new"
    site.promote(site.learn(yard=[ELSEWHERE]))
    assert site.states() == {"door": False, "gate": None, "yard": False}


def test_a_gallery_that_is_filled_after_its_site_was_learned_knows_the_learned_cameras(site, context):
    with context.db.write() as session:
        session.add(LearnedCameras(job_id=session.get_one(Version, 1).job_id, cameras=["door", "hall"]))
    site.send("gate", KNOCKED, day=0)
    assert site.states() == {"gate": None}  # This may be another place altogether.
    site.send("door", USUAL, day=0)
    assert site.states() == {"door": None, "gate": "new"}


def test_a_change_from_before_an_earlier_releases_version_is_taken_as_learned(site):
    site.send("gate", USUAL, day=0)
    site.send("gate", KNOCKED, day=7, count=300)
    with site.context.db.write() as session:
        session.get_one(Version, 1).created_at = now()
    site.send("gate", KNOCKED, day=14)
    assert site.states() == {"gate": False}


def test_a_camera_that_was_learned_on_its_first_morning_is_watched_at_all_hours(site):
    site.send("gate", USUAL, day=0, hour=9)
    site.promote(site.learn(gate=[USUAL]))
    site.send("gate", USUAL, day=0, hour=15)
    site.send("gate", KNOCKED, day=7, hour=15)
    assert site.states() == {"gate": "changed"}


@both_modes
def test_a_change_outlasts_the_items_that_showed_it_and_goes_with_the_gallery(site, context):
    def expire():
        with context.db.write() as session:
            session.execute(update(GalleryItem).values(created_at=now() - timedelta(days=8)))
        expire_gallery_items(context)

    put_gallery(context, NAME, GalleryOptions(retention_days=7))
    site.send("gate", USUAL, day=0)
    site.send("gate", KNOCKED, day=1)
    assert site.states() == {"gate": "changed"}
    expire()
    assert site.states() == {}
    for day in (9, 10):
        site.send("gate", KNOCKED, day)
    assert site.states() == {"gate": "changed"}
    delete_gallery(context, NAME)
    with context.db.read() as session:
        assert not session.scalars(select(CameraWatch)).all()


def test_an_update_learns_a_changed_camera_from_its_images(context):
    made, models = GeneratedSite(5), ModelServer(context)

    def photo(person, camera, shot, change=lambda image: image):
        return encode_png(change(decode(made.photo(person, camera, shot))))

    add_version(context)
    put_gallery(context, NAME, GalleryOptions())
    for people, change in ((range(100), lambda image: image), (range(100, 160), knock)):
        enrol(models, NAME, [Entry(Photo("", photo(one, 0, 0, change)), camera="gate") for one in people])
    assert describe_cameras(context, NAME).items[0].reason == "changed"
    files = {
        f"{person}/{camera}/{shot}.png": photo(person, shot, shot)
        if camera == "door"
        else photo(person, 0, shot, knock)
        for person in range(200, 240)
        for camera in ("door", "gate")
        for shot in range(2)
    }
    go_live(context, start(context, "a", files))
    assert describe_cameras(context, NAME).items[0].drifted is False
