"""What counts as a match, and centred cameras, from the API to the command and the dashboard."""

import re
from dataclasses import asdict

import numpy as np
import pytest
from sqlalchemy import update

from reidloop import ApiError, Client
from reidloop_engine.evaluation.calibration import RATES, Calibration
from reidloop_services.models.tables import Version
from reidloop_services.updates.promotion import promote
from tests.dashboard.conftest import sign_in  # noqa: F401
from tests.support.commands import run
from tests.support.crowds import sightings
from tests.support.deployment import KEY, configured
from tests.support.jobs import work
from tests.support.learning import RECIPE, add_mirrored_child, add_version
from tests.support.modes import both_modes, embedded_only
from tests.support.pages import words

WIDTH = RECIPE.network.dimension
ANOTHER_SHOT, STRANGER = sightings([0], WIDTH, shot=1)[0][0], sightings([999], WIDTH)[0][0]


@pytest.fixture
def api(context, serve):
    add_version(context)
    return serve(configured(context, serving_runtime="torch", search_seconds=60))


@pytest.fixture
def client(api):
    with Client(str(api.base_url), KEY) as client:
        client.put_gallery("g", centre_cameras=False)
        yield client


def enrol(client, people, ids=True):
    vectors, labels = sightings(people, WIDTH)
    items = [
        {"vector": vector, "person_id": person if ids else None, "camera": camera}
        for vector, (person, camera) in zip(vectors, labels, strict=True)
    ]
    return [one["id"] for one in client.enrol_vectors("g", items, model_version=1)]


def search(client, vector=ANOTHER_SHOT, **options):
    return client.search("g", vector=vector, model_version=1, **options)


def basis(found):
    return found["calibrated"], found["calibrated_on"], found["note"] is None


def matched(found):
    return {one["person_id"] for one in found["matches"] if one["is_match"]}


def calibrate_version(context, pairs):
    calibration = Calibration(pairs, (0.6 - np.log10(RATES) / 20).round(3).tolist())
    with context.db.write() as session:
        session.execute(update(Version).values(threshold=0.75, calibration=asdict(calibration)))


def test_a_gallery_calibrates_itself_once_it_has_people_enough(client, context):
    calibrate_version(context, pairs=84)
    assert search(client, false_alarm_rate=0.05)["matches"] == []
    enrol(client, range(4))
    few, alarm = search(client, false_match_rate=0.001), search(client, false_alarm_rate=0.012)
    assert (few["threshold"], *basis(few)) == (0.75, False, "version", False)
    assert "84 pairs" in few["note"]
    assert (alarm["threshold"], *basis(alarm)) == (0.75, False, "version", False), "0.001 for each item"
    assert search(client, false_alarm_rate=0.012, camera="c0")["threshold"] < alarm["threshold"]
    assert any("too few pairs" in one for one in client.model_card(1)["limits"])
    calibrate_version(context, pairs=3000)
    assert basis(search(client, false_match_rate=0.001)) == (False, "version", False), "on other cameras"

    enrol(client, range(4, 50))
    own, alarm = search(client, false_match_rate=0.001), search(client)
    rare = search(client, false_alarm_rate=0.001)
    assert basis(own) == basis(alarm) == (True, "gallery", True)
    assert (own["false_match_rate"], alarm["false_match_rate"], alarm["false_alarm_rate"]) == (
        0.001,
        None,
        0.05,
    )
    assert (matched(alarm), matched(search(client, STRANGER, false_alarm_rate=0.02))) == ({"p0"}, set())
    assert (rare["threshold"] > alarm["threshold"], *basis(rare)) == (True, False, "gallery", False)
    assert "150 items of 50 people, and this rate needs 3,000 items of 1,000 people" in rare["note"]

    for wrong in ({"false_match_rate": 0.1}, {"false_alarm_rate": 0}, {"false_alarm_rate": "nan"}):
        with pytest.raises(ApiError, match="false_alarm_rate"):
            search(client, **{"false_alarm_rate": 0.1} | wrong)


@both_modes
def test_the_threshold_follows_a_relabelling_an_erasure_and_a_new_version(client, context):
    ids = enrol(client, range(40))

    def threshold():
        return search(client, false_match_rate=0.001)["threshold"]

    sound, again = threshold(), enrol(client, range(4))
    assert threshold() == pytest.approx(sound, abs=0.02)
    client.relabel("g", again, person_id="wrong")
    assert threshold() > sound + 0.1
    client.erase(gallery="g", item_ids=again)
    assert threshold() == pytest.approx(sound, abs=0.02)

    client.put_gallery("g", centre_cameras=True)
    before = client.search("g", item_id=ids[20], false_alarm_rate=0.05, k=3)
    add_mirrored_child(context, 2)
    work(context, promote(context, 2))
    after = client.search("g", item_id=ids[20], false_alarm_rate=0.05, k=3)
    assert (after["model_version"], after["centred"], matched(after)) == (2, True, {"p6"})
    assert after["threshold"] == pytest.approx(before["threshold"], abs=1e-3)


@embedded_only
def test_centring_finds_a_person_in_other_cameras_from_the_command_and_the_dashboard(
    api,
    client,
    context,
    sign_in,  # noqa: F811
):
    def command(*arguments):
        return run(*arguments, environment={"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY})

    def found(**options):
        return {one["item_id"] for one in search(client, k=3, **options)["matches"]}

    calibrate_version(context, pairs=10_000)
    own, visitor = enrol(client, range(50), ids=False)[:3], sign_in()
    plain = search(client, k=150)["matches"]
    assert command("gallery", "create", "g", "--centre-cameras", "--json")["centre_cameras"]
    centred = search(client, k=150, query_camera=" c0 ")
    assert found() == found(query_camera="c0") == found(query_camera="c0", rerank=True) == {*own}
    gaps = [matches[2]["score"] - matches[3]["score"] for matches in (plain, centred["matches"])]
    assert gaps[1] > gaps[0] + 0.3
    assert (centred["centred"], *basis(centred)) == (True, False, "version", False)
    assert {one["item_id"] for one in centred["matches"] if one["is_match"]} == {*own}
    assert client.search("g", item_id=own[1])["matches"][0]["score"] == pytest.approx(1, abs=1e-4)

    printed = command("search", "g", "--item", own[0], "--false-alarm-rate", 0.05, "--query-camera", "c0")
    form = {"item_id": own[0], "false_alarm_rate": 0.05, "false_match_rate": "", "query_camera": ""}
    for text in (printed, visitor.post("/ui/galleries/g/search", data=form).text):
        assert all(
            one in text
            for one in ("cameras centred", "false-alarm rate of 0.05", "Not calibrated", "20 people")
        )
    visitor.post("/ui/galleries/g/options", data={"shown_centre_cameras": "true"})
    assert (client.gallery("g")["centre_cameras"], search(client)["centred"]) == (False, False)


@embedded_only
def test_a_new_gallery_centres_its_cameras_and_says_when_it_has_begun(api, client, sign_in):  # noqa: F811
    def said():
        printed = run(
            "gallery", "show", "g", environment={"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
        )
        return client.gallery("g")["centred_cameras"], search(client)["centred"], printed, page("/g")

    def page(path):
        return words(visitor.get(f"/ui/galleries{path}"))

    visitor = sign_in()
    assert client.put_gallery("new")["centre_cameras"]
    assert re.search(r'name="centre_cameras"[^>]* checked', visitor.get("/ui/galleries").text)
    visitor.post("/ui/galleries", data={"name": "unticked"})
    assert client.put_gallery("unticked")["centre_cameras"] is False, "a stored gallery keeps its choice"

    client.put_gallery("g", centre_cameras=True)
    enrol(client, range(33))
    cameras, centred, printed, shown = said()
    assert (cameras, centred, "not act yet" in printed, "Centring Not yet" in shown) == (
        [],
        False,
        True,
        True,
    )
    client.enrol_vectors("g", [{"vector": STRANGER, "camera": "door"}], model_version=1)
    cameras, centred, printed, shown = said()
    assert (cameras, centred) == (["c0", "c1", "c2"], True)
    assert ("c0, c1, c2." in printed, "On 3 cameras c0, c1, c2" in shown) == (True, True)
    copy = search(client, STRANGER)["matches"][0]
    assert (copy["camera"], copy["score"]) == ("door", pytest.approx(1, abs=1e-4)), (
        "whatever camera is guessed"
    )


@embedded_only
@pytest.mark.parametrize("regulars", [1, 3])
def test_a_few_regulars_with_no_ids_still_match(client, context, regulars):
    calibrate_version(context, pairs=10_000)
    passes = [sightings(range(regulars), WIDTH, shot)[0][::3] for shot in range(2, 22)]
    client.enrol_vectors("g", [{"vector": one} for one in np.vstack(passes)], model_version=1)
    found = [search(client, query, k=100)["matches"] for query in (ANOTHER_SHOT, STRANGER)]
    assert [sum(one["is_match"] for one in matches) for matches in found] == [20, 0]
