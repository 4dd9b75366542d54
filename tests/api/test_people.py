"""A gallery's items as people: grouping, counting, correcting and erasing."""

import io
import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import pytest
from sqlalchemy import func, select, update

from benchmarks.people import generated, group_in_gallery, orders_of_arrival, quality, seconds_of_visits
from reidloop import Client
from reidloop_engine.linking import clustering
from reidloop_engine.search import unit_rows
from reidloop_services.core.paging import Paging
from reidloop_services.galleries.personal_data import expire_gallery_items
from reidloop_services.galleries.search import Filters
from reidloop_services.galleries.tables import GalleryItem
from reidloop_services.imports.job import start_import
from reidloop_services.models.maps import Maps
from reidloop_services.models.schemas import Photo
from reidloop_services.models.serving import ModelServer
from reidloop_services.models.tables import Version
from reidloop_services.ops.backups.backup import back_up
from reidloop_services.ops.backups.erasures import parse_erasures
from reidloop_services.ops.backups.restore import restore
from reidloop_services.people import grouping
from reidloop_services.people.personal_data import expire_people
from reidloop_services.people.service import list_people
from reidloop_services.people.tables import FormerId, Person, Separation, Sighting
from reidloop_services.people.tracks import may_be_beside, read_tracks
from reidloop_worker.background import Grouper
from tests.api.test_access import entries
from tests.api.test_items import finish, refusal
from tests.api.test_watching import scrape
from tests.dashboard.conftest import sign_in  # noqa: F401
from tests.support.commands import run
from tests.support.deployment import KEY, open_context
from tests.support.files import picture, pictures, zipped
from tests.support.jobs import claim
from tests.support.learning import add_mirrored_child, add_version
from tests.support.modes import both_modes, embedded_only
from tests.support.pages import words
from tests.support.servers import wait_for

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
NAME = "east <wing>?"
LOOKS = np.random.default_rng(0).normal(size=(9, 384))


@pytest.fixture
def client(api, context, monkeypatch):
    monkeypatch.setattr("reidloop_api.background.INDEX_CHECK_SECONDS", 0.05)
    add_version(context)
    with Client(str(api.base_url), KEY) as client:
        client.put_gallery(NAME, group_people=True)
        yield client


def at(minute):
    return NOON + timedelta(minutes=minute)


def track(look, camera, minute, **labels):
    noise = np.random.default_rng([look, minute]).normal(0, 0.03, LOOKS.shape[1])
    times = {"captured_at": at(minute), "captured_until": at(minute + 1)}
    return {"vector": LOOKS[look] + noise, "camera": camera, **times, **labels}


def enrol(client, *tracks):
    return [one["id"] for one in client.enrol_vectors(NAME, tracks, model_version=1)]


def group(context):
    while waiting := grouping.galleries_that_wait(context):
        grouping.group_a_batch(context, Maps(context.store), min(waiting))


def owners(client, *item_ids):
    return [next(client.people(NAME, item_id=one))["id"] for one in item_ids]


def arrive(client, context, *tracks):
    """Gives their items, and their people."""
    ids = enrol(client, *tracks)
    group(context)
    return ids, owners(client, *ids)


def rows_left(context):
    with context.db.read() as session:
        tables = (Person, Sighting, FormerId, Separation)
        return [session.scalar(select(func.count()).select_from(table)) for table in tables]


@both_modes
def test_tracks_become_people_who_keep_their_ids_through_an_update(client, context):
    first = enrol(client, track(0, "gate", 5, track_id="7", metadata={"clip": 3}), track(1, "gate", 0))
    assert (client.count_people(NAME), client.count_ungrouped(NAME)) == (0, 2)
    group(context)
    ann, bo = owners(client, *first)
    later, people = arrive(client, context, track(0, "hall", 2), track(1, "hall", 30), track(2, "hall", 60))
    assert people == [ann, bo, people[2]]
    assert client.count_people(NAME) == len({ann, bo, people[2]}) == 3

    timeline = client.person(NAME, ann)
    assert [(one["item_id"], one["track_id"], one["metadata"]) for one in timeline["sightings"]] == [
        (later[0], None, None),
        (first[0], "7", {"clip": 3}),
    ]
    assert (timeline["cameras"], timeline["last_seen"]) == (["hall", "gate"], "2026-03-01T12:06:00Z")
    assert len(client.person(NAME, ann, captured_after=at(4))["sightings"]) == 1
    assert client.count_people(NAME, captured_after=at(5.5), captured_before=at(60)) == 2
    assert client.count_people(NAME, captured_after=at(1.5), camera="gate") == 1
    assert {one["person_id"] for one in client.items(NAME)} == {None}, "a link never becomes a person id"

    before = [*client.people(NAME)]
    add_mirrored_child(context, 2)
    finish(context, client.promote(2))
    assert (client.gallery(NAME)["model_version"], [*client.people(NAME)]) == (2, before)
    assert arrive(client, context, track(1, "yard", 70))[1] == [bo]


def test_later_grouping_respects_merges_splits_and_person_ids(client, context, api):
    items, (ann, _, _, bo, cy) = arrive(
        client, context, *(track(0, camera, 0) for camera in "abc"), track(1, "a", 2), track(2, "a", 4)
    )
    twin = client.split_person(NAME, ann, [items[2]])["id"]
    for _ in range(2):
        assert client.merge_people(NAME, cy, [bo])["sighting_count"] == 2
    later, people = arrive(client, context, track(0, "d", 10), track(0, "e", 10), track(1, "b", 10))
    assert owners(client, *items) == [ann, ann, twin, cy, cy]
    assert (people[2], client.person(NAME, bo)["id"], client.count_people(NAME)) == (cy, cy, 3)
    assert [entry["target"] for entry in entries(api, action="split_person")] == [f"{ann} into {twin}"]

    client.relabel(NAME, [items[0]], person_id="ann")
    client.relabel(NAME, [items[3]], person_id="bo", captured_at=at(-90), captured_until=None)
    assert [one["id"] for one in client.people(NAME, person_id=["ann", "bo"])] == [ann, cy]
    assert client.count_people(NAME, captured_before=at(-1)) == 1
    named, people = arrive(
        client, context, track(5, "a", 20, person_id="ann"), track(1, "c", 20, person_id="x")
    )
    assert people[0] == ann
    assert people[1] != cy
    for call, code in (
        (lambda: client.merge_people(NAME, ann, [cy]), "different_person_ids"),
        (lambda: client.split_person(NAME, ann, [named[0]]), "same_person_id"),
        (lambda: client.split_person(NAME, ann, [later[2]]), "not_their_item"),
        (lambda: client.split_person(NAME, people[1], [named[1]]), "nothing_to_split"),
    ):
        assert refusal(call) == (409, code)
    client.relabel(NAME, named, person_id="bo")
    assert owners(client, items[0], *named) == [ann, cy, cy]
    assert client.merge_people(NAME, ann, [twin])["edited"]

    client.put_gallery("other", group_people=True)
    assert refusal(lambda: client.person("other", ann)) == (404, "person_not_found")


@embedded_only
def go_live_with(client, context, looks):
    """Promotes version 2, and gives a reader of vectors by which these items have these looks."""
    add_mirrored_child(context, 2)
    finish(context, client.promote(2))
    read = grouping.read_vectors

    def better(*arguments):
        found = read(*arguments)
        vectors = [LOOKS[looks[one]] for one in found.ids.tolist()]
        return SimpleNamespace(ids=found.ids, vectors=unit_rows(np.float32(vectors)))

    return better


@both_modes
@pytest.mark.parametrize("batch", [clustering.BATCH, 3])
def test_regrouping_mends_the_models_links_and_keeps_the_operators(client, context, monkeypatch, batch):
    seen_as = [0, 1, 2, 2, 3, 4, 5, 5, 6]
    tracks = [track(look, "abc"[place % 3], 2 * place) for place, look in enumerate(seen_as)]
    items, before = arrive(client, context, *tracks, track(7, "a", 30, person_id="p"))
    client.merge_people(NAME, before[4], [before[5]])
    twin = client.split_person(NAME, before[6], [items[7]])["id"]
    assert client.regroup_people(NAME) == {"outdated": 0, "regrouping": 0}

    better = go_live_with(client, context, dict(zip(items, [0, 0, 2, 8, 3, 4, 5, 5, 7, 7], strict=True)))
    monkeypatch.setattr(grouping, "read_vectors", better)
    monkeypatch.setattr(grouping, "BATCH", batch)
    group(context)
    assert client.regrouping(NAME) == {"outdated": 5, "regrouping": 0}, "it is only offered"
    for _ in range(2):
        assert client.regroup_people(NAME) == {"outdated": 0, "regrouping": 5}
    assert (owners(client, *items[:4]), client.count_ungrouped(NAME)) == (before[:4], 0)

    group(context)
    after = owners(client, *items)
    assert after[:3] == [before[0], before[0], before[2]]
    assert after[3] > twin, "someone who was taken for another gets a new number"
    assert after[4:] == [before[4], before[4], before[6], twin, before[8], before[8]]
    assert client.person(NAME, before[1])["id"] == before[0]
    assert client.regrouping(NAME) == {"outdated": 0, "regrouping": 0}


@embedded_only
def test_the_command_and_the_dashboard_offer_to_regroup(client, context, api, sign_in):  # noqa: F811
    arrive(client, context, track(0, "gate", 0), track(1, "gate", 2))
    environment, visitor = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}, sign_in()
    page = f"/ui/galleries/{quote(NAME, safe='')}/people"
    assert "Regroup" not in words(visitor.get(page))
    add_mirrored_child(context, 2)
    finish(context, client.promote(2))
    assert f"people regroup '{NAME}'" in " ".join(
        run("people", "count", NAME, environment=environment).split()
    )
    assert "Another version grouped 2 items" in words(visitor.get(page))
    assert visitor.post(f"{page}/regroup").headers["HX-Redirect"] == page
    assert "Items still to regroup 2" in words(visitor.get(page))
    assert "Items to regroup: 2." in run("people", "regroup", NAME, environment=environment)
    group(context)
    assert "egroup" not in words(visitor.get(page))


def test_a_round_reads_a_bounded_window_and_goes_by_times_and_track_ids(client, context, monkeypatch):
    monkeypatch.setattr("reidloop_services.people.grouping.WINDOW", 2)
    monkeypatch.setattr("reidloop_services.people.grouping.BATCH", 3)
    _, (ann, bo, *_) = arrive(
        client,
        context,
        track(0, "a", 0),
        track(1, "a", 2, person_id="bo"),
        *(track(n, "a", 9 * n) for n in (2, 3, 4)),
    )
    assert arrive(client, context, track(0, "b", 1))[1] == [ann], "the window is the nearest in time"
    people = arrive(client, context, track(0, "b", 99), track(1, "b", 101, person_id="bo"))[1]
    assert people[0] != ann
    assert people[1] == bo

    assert len({*arrive(client, context, track(5, "c", 200), track(5, "c", 200))[1]}) == 2, "side by side"
    parts = (track(6 + n, "c", minute, track_id="1") for n, minute in enumerate((300, 301, 400)))
    first, second, reused = arrive(client, context, *parts)[1]
    assert first == second != reused


@embedded_only
def test_the_order_of_arrival_does_not_change_who_is_counted(context, monkeypatch):
    monkeypatch.setattr("reidloop_services.people.grouping.WINDOW", 40)
    monkeypatch.setattr("reidloop_services.people.grouping.BATCH", 40)
    add_version(context)
    with context.db.write() as session:
        session.get_one(Version, 1).threshold = 0.5
    visits = generated(100, 3, 1)
    seconds = seconds_of_visits(visits)
    for arrival, order in orders_of_arrival(visits, seconds).items():
        found = group_in_gallery(context, arrival, visits.at(order), seconds[order], batch=100)
        assert quality(found, visits.people[order]) == (1, 1, 1, 1), arrival


def test_items_with_early_times_do_not_put_off_the_others(client, context, api, monkeypatch):
    monkeypatch.setattr("reidloop_services.people.grouping.BATCH", 1)
    late, early = enrol(client, track(0, "a", 90), track(1, "a", 0))
    (gallery_id,) = grouping.galleries_that_wait(context)
    assert grouping.group_a_batch(context, Maps(context.store), gallery_id)
    assert [client.count_people(NAME, item_id=one) for one in (late, early)] == [0, 1]
    enrol(client, track(2, "a", 2), track(3, "a", 4))
    assert not grouping.group_a_batch(context, Maps(context.store), gallery_id)
    assert (client.count_people(NAME, item_id=late), scrape(api)["ungrouped_items",]) == (1, 2)


def filmed(look, recording, first, last, **labels):
    metadata = {"recording": recording, "first_frame": first, "last_frame": last}
    return {"vector": track(look, "", first)["vector"], "camera": "gate", "metadata": metadata, **labels}


@embedded_only
def test_tracks_that_share_frames_of_a_recording_are_two_people(client, context):
    def crop(track_id, frame):
        return filmed(3, "mon", frame, frame, track_id=track_id) | {"metadata": {"frame": frame}}

    def count(*tracks):
        return len({*arrive(client, context, *tracks)[1]})

    assert count(filmed(0, "mon", 0, 50), filmed(0, "mon", 50, 90), track(0, "hall", 0)) == 2
    assert count(filmed(1, "mon", 0, 50), filmed(1, "tue", 1, 50), filmed(1, "mon", 51, 90)) == 1
    assert count(*(filmed(2, "daily", day, 50, captured_at=at(1440 * day)) for day in range(2))) == 1
    first, between, last = arrive(client, context, crop("7", 10), crop("8", 15), crop("7", 20))[1]
    assert between not in (first, last)
    assert count(*(filmed(4, [], n, "9") for n in range(2))) == 1, "metadata that says no frames"


@embedded_only
def test_no_third_track_joins_two_who_were_seen_together(client, context, monkeypatch):
    monkeypatch.setattr("reidloop_services.people.grouping.SETTLING", timedelta(0))
    items, (ann, bo, *_) = arrive(
        client, context, track(1, "a", 0), track(2, "a", 0), track(1, "b", 50), track(2, "c", 50)
    )
    monkeypatch.setattr("reidloop_services.people.grouping.WINDOW", 2)
    with monkeypatch.context() as patch:
        patch.setattr(grouping, "link_arrivals", lambda vectors, *_: np.zeros(len(vectors), np.int64))
        assert arrive(client, context, track(0, "d", 52))[1] == [ann]
    assert owners(client, *items) == [ann, bo, ann, bo], "they were side by side outside the window"

    monkeypatch.setattr("reidloop_services.people.grouping.WINDOW", 100)
    _, (cy, also_cy) = arrive(client, context, track(3, "a", 70, track_id="1"), track(3, "a", 71))
    assert cy == also_cy
    assert arrive(client, context, track(3, "a", 71, track_id="1"))[1] != [cy], "nor does a track id"

    client.relabel(NAME, [items[2]], camera="a", captured_at=at(0), captured_until=at(1))
    assert owners(client, items[2])[0] not in (ann, bo)


@embedded_only
def test_a_person_id_joins_no_two_who_were_seen_together(client, context):
    tracks = track(0, "a", 0), track(0, "b", 5), track(1, "b", 5, person_id="bob")
    (x, y, _), (stranger, also_stranger, bob) = arrive(client, context, *tracks)
    assert stranger == also_stranger != bob
    client.relabel(NAME, [x], person_id="bob")
    assert owners(client, x, y) == [bob, stranger]
    assert client.preview_erasure("bob", gallery=NAME)["linked_item_ids"] == []

    items, (one, other) = arrive(client, context, track(2, "a", 20), track(2, "b", 25))
    assert one == other
    client.relabel(NAME, items[:1], person_id="bob")
    assert owners(client, *items) == [bob, bob], "nothing speaks against this link"


@embedded_only
@pytest.mark.parametrize("how", ["is moved", "is named and moved", "joins"])
def test_unlabelled_items_leave_a_named_one_that_is_beside_them(client, context, how):
    first = track(0, "a", 0, person_id=None if how == "is named and moved" else "bob")
    (named, beside, later), people = arrive(client, context, first, track(0, "b", 5), track(0, "c", 9))
    (bob,) = set(people)
    if how == "joins":
        (named,), _ = arrive(client, context, track(1, "b", 5))
    client.relabel(NAME, [named], person_id="bob", camera="b", captured_at=at(5), captured_until=at(6))
    assert [one == bob for one in owners(client, named, beside, later)] == [True, False, True]


def test_frames_are_compared_only_within_their_camera_and_recording(client, context):
    def grouped(*tracks):
        return [arrive(client, context, one)[0][0] for one in tracks]

    def witnesses(item_id):
        with context.db.read() as session:
            new = read_tracks(session, GalleryItem.id == item_id)
            found = read_tracks(session, may_be_beside(new), GalleryItem.id != item_id)
        return [one.item_id for one in found]

    names = ["mon", 7, "lundi é", None, "nul\0"]
    *earlier, with_null = grouped(*(filmed(0, name, 0, 50) for name in names))
    grouped(filmed(0, "mon", 0, 50, camera="hall"), filmed(0, "tue", 0, 50))
    *later, also_null = enrol(client, *(filmed(0, name, 40, 90) for name in names))
    for own, new in zip(earlier[:3], later, strict=False):
        assert witnesses(new) == [own, with_null]
    assert earlier[3] in witnesses(later[3])
    assert witnesses(also_null) == [with_null]


@both_modes
def test_a_round_is_stored_whatever_is_relabelled_or_erased_meanwhile(client, context, monkeypatch):
    items, (ann, bo, cy, _) = arrive(
        client, context, *(track(look, "a", 2 * look) for look in range(3)), track(2, "c", 9)
    )
    new = enrol(client, *(track(look, "b", 20 + 2 * look) for look in range(4)), track(1, "c", 30))

    def meddle(*arguments):
        client.relabel(NAME, [items[0]], person_id="ann")
        client.relabel(NAME, [new[0]], person_id="her twin")
        client.erase(gallery=NAME, item_ids=[items[2], new[3]])
        return clustering.link_arrivals(*arguments)

    monkeypatch.setattr(grouping, "link_arrivals", meddle)
    grouping.group_a_batch(context, Maps(context.store), min(grouping.galleries_that_wait(context)))
    assert client.count_ungrouped(NAME) == 0
    twin, *others = owners(client, *new[:3], new[4], items[3])
    assert (twin != ann, others, client.count_people(NAME)) == (True, [bo, cy, bo, cy], 4)


@embedded_only
def test_items_that_come_in_a_rush_or_by_an_import_are_grouped_together(client, context, monkeypatch):
    grouper = Grouper(context, threading.Event())
    for minute in (0, 2):
        enrol(client, track(0, "a", minute))
        grouper.look_once()
    assert client.count_ungrouped(NAME) == 2
    grouper.look_once()
    assert client.count_ungrouped(NAME) == 0

    monkeypatch.setattr("reidloop_worker.background.PATIENCE_SECONDS", 0)
    job = start_import(context, NAME, iter([zipped(pictures(["ann/1.jpg"]))]))
    claim(context, job, "import")
    enrol(client, track(0, "a", 4))
    grouper.look_once()
    assert client.count_ungrouped(NAME) == 1
    client.cancel(job.id)
    enrol(client, track(0, "a", 6))
    grouper.look_once()
    assert client.count_ungrouped(NAME) == 0, "a steady stream does not put it off for ever"


@pytest.mark.parametrize("settled", [False, True])
def test_a_young_link_gives_way_to_a_better_one_and_an_older_one_stays(client, context, monkeypatch, settled):
    def between(share, camera, minute):
        return track(0, camera, minute) | {"vector": LOOKS[0] + share * LOOKS[1]}

    items, (ann, taken_for_ann) = arrive(client, context, between(0, "a", 0), between(0.09, "b", 5))
    assert ann == taken_for_ann
    if settled:
        monkeypatch.setattr("reidloop_services.people.grouping.SETTLING", timedelta(0))
    _, (beside,) = arrive(client, context, between(0, "b", 5))
    first, second = owners(client, *items)
    assert (first, second == ann, beside == ann) == (ann, settled, not settled)
    assert client.count_people(NAME) == 2


@both_modes
def test_an_erasure_takes_all_of_a_persons_tracks_and_outlasts_a_restore(
    client, context, tmp_path, monkeypatch
):
    tracks = [track(look, camera, 2 * look) for look in range(4) for camera in "ab"]
    tracks[2]["person_id"] = "bo"
    items, people = arrive(client, context, *tracks)
    ann, _, cy, di = people[::2]
    split = client.split_person(NAME, di, [items[-1]])["id"]
    back_up(context, backup := io.BytesIO())

    assert client.preview_erasure("bo", gallery=NAME)["linked_item_ids"] == [items[3]]
    assert finish(context, client.erase("bo", gallery=NAME)).result["removed"]["items"] == 2

    def erase_meanwhile(*arguments):
        monkeypatch.setattr(grouping, "link_arrivals", clustering.link_arrivals)
        receipt = finish(context, client.erase_person(NAME, ann)).result
        assert (receipt["removed"]["items"], receipt["removed"]["grouped_people"]) == (2, 1)
        assert "not yet grouped" in " ".join(receipt["not_removed"])
        return clustering.link_arrivals(*arguments)

    monkeypatch.setattr(grouping, "link_arrivals", erase_meanwhile)
    returned, (new,) = arrive(client, context, track(0, "c", 30))
    assert new > split
    assert refusal(lambda: client.erase_person(NAME, ann)) == (404, "person_not_found")
    assert [one["id"] for one in client.items(NAME)] == [*items[4:], *returned]
    assert next(one["count"] for one in client.inventory() if one["kind"] == "grouped_people") == 4

    target = open_context({"REIDLOOP_HOME": tmp_path / "target"})
    listed = parse_erasures(client.export_erasures(tmp_path / "erasures.json").read_bytes())
    restore(target, io.BytesIO(backup.getvalue()), listed)
    assert [one.id for one in list_people(target, NAME, Filters(), Paging()).items] == [cy, di, split]
    assert rows_left(target)[3] == 2


def test_a_stale_number_fails_no_erasure_and_the_receipt_names_what_is_left(client, context):
    items, (ann, _, bo, _) = arrive(client, context, *(track(n // 2, f"c{n}", 0) for n in range(4)))
    whom = {"gallery": NAME, "grouped_people": [ann, 999], "item_ids": [items[2]]}
    preview = client.preview_erasure(**whom)
    assert (preview["unknown_grouped_people"], preview["left_item_ids"]) == ([999], [items[3]])
    receipt = finish(context, client.erase(**whom)).result
    assert (receipt["removed"]["items"], receipt["not_found"]) == (3, 1)
    assert (receipt["left_item_ids"], receipt["left_grouped_people"]) == ([items[3]], [bo])
    assert f"erased ones: {items[3]}. Their people: {bo}." in receipt["not_removed"][0]

    client.put_gallery(NAME, group_people=False)
    assert refusal(lambda: client.erase_person(NAME, bo)) == (409, "grouping_off")
    receipt = finish(context, client.erase(gallery=NAME, grouped_people=[bo], item_ids=items[3:])).result
    assert (receipt["removed"]["items"], receipt["not_found"]) == (1, 1)


@embedded_only
def test_a_photo_offers_whole_people(client, context, api, sign_in, tmp_path):  # noqa: F811
    client.put_gallery(NAME, keep_images=False, centre_cameras=False)
    (photo := tmp_path / "who.jpg").write_bytes(picture(1))
    seen = client.enrol(NAME, photo, camera="a")[0]["id"]
    unlike, (bo, stranger) = arrive(client, context, track(1, "b", 0), track(2, "b", 2))
    ann = client.merge_people(NAME, owners(client, seen)[0], [bo])["id"]

    found = client.erasure_candidates(photo, gallery=NAME, k=1)
    assert [
        (one["item_id"], one["grouped_person"], one["grouped_items"], one["is_match"])
        for one in found["candidates"]
    ] == [(seen, ann, 2, True), (unlike[0], ann, 2, True)]
    assert (found["more"], found["more_match"]) == (True, False)
    assert found["threshold"] == client.search(NAME, photo)["threshold"]

    form = {"data": {"gallery": NAME}, "files": {"image": picture(1)}}
    page = sign_in().post("/ui/erasures/candidates", **form).text
    assert "All 2 candidates" in page
    assert all(f'name="grouped_people" value="{one}" data-main' in page for one in (ann, stranger))

    environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
    asking = "erase", "--gallery", NAME, "--photo", photo, "--dry-run"
    said = " ".join(run(*asking, environment=environment, typed="matches\n").split())
    assert f"{seen} and 1 more" in said
    assert "2 items" in said

    client.relabel(NAME, unlike[:1], person_id="alice")
    assert client.erasure_candidates(photo, gallery=NAME, k=1)["candidates"][0]["person_id"] == "alice"
    assert "<strong>alice</strong>" in sign_in().post("/ui/erasures/candidates", **form).text
    said = " ".join(run(*asking, environment=environment, typed="matches\n").split())
    assert ("2 items" in said, "Nothing is stored" in said, "can be wrong" in said) == (True, False, False)


@embedded_only
def test_a_full_request_keeps_the_chosen_item_that_has_no_person(client, context, api, tmp_path, monkeypatch):
    client.put_gallery(NAME, centre_cameras=False)
    (photo := tmp_path / "who.jpg").write_bytes(picture(1))
    seen = client.enrol(NAME, photo, camera="a")[0]["id"]
    _, people = arrive(client, context, track(1, "b", 0), track(1, "c", 2))
    client.merge_people(NAME, owners(client, seen)[0], people)
    enrol(client, track(2, "b", 9))  # not yet grouped
    monkeypatch.setattr("reidloop.cli.privacy.MOST", 2)
    environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
    asking = "erase", "--gallery", NAME, "--photo", photo, "--dry-run"
    said = " ".join(run(*asking, environment=environment, typed="1 2 2\n").split())
    assert "4 items" in said
    assert "2 of the chosen items go with their grouped people" in said


@embedded_only
def test_a_bystander_who_may_match_is_listed_and_is_not_erased_with_the_matches(
    client, context, api, tmp_path
):
    client.put_gallery("g")
    (photo := tmp_path / "who.jpg").write_bytes(picture(1))
    with context.db.read() as session:
        live = session.get(Version, 1)
    own = unit_rows(ModelServer(context).embed(live, [Photo("", picture(1))])[0])
    others = np.random.default_rng(1).normal(size=(12, len(own)))
    others = unit_rows(others - np.outer(others @ own, own))
    scores = np.array([1, 0.9855, *[0] * 10])
    vectors = np.outer(scores, own) + np.sqrt(1 - scores**2)[:, None] * others
    client.enrol_vectors("g", [{"vector": one} for one in vectors], model_version=1)

    first, three = (client.erasure_candidates(photo, gallery="g", k=k) for k in (1, 3))
    assert (first["more_match"], first["more_may_match"]) == (False, True)
    verdicts = [(one["is_match"], one["may_match"]) for one in three["candidates"]]
    assert verdicts == [(True, True), (False, True), (False, False)]
    environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
    asking = "erase", "--gallery", "g", "--photo", photo, "--dry-run"
    said = " ".join(run(*asking, environment=environment, typed="matches\n").split())
    assert ("maybe" in said, "1 items" in said) == (True, True)


def test_strangers_who_look_more_alike_than_the_version_expects_stay_apart(client, context):
    random = np.random.default_rng(0)
    common, ways = np.split(unit_rows(random.normal(size=(49, LOOKS.shape[1]))), [1])
    vectors = unit_rows(common + random.normal(0, 0.017, (40, len(ways))) @ ways)
    cameras = np.arange(40) % 4
    assert (
        len(set(clustering.link_arrivals(vectors, cameras, np.full((40, 2), np.nan), 0 * cameras, 0.99))) < 32
    )
    enrol(client, *({"vector": one, "camera": f"c{row % 4}"} for row, one in enumerate(vectors)))
    group(context)
    assert client.count_people(NAME) == 40


def test_two_regulars_do_not_raise_the_threshold_that_groups_them(client, context):
    noise = np.random.default_rng(0).normal(0, 0.11, (80, LOOKS.shape[1]))
    looks = LOOKS[0] + 0.3 * LOOKS[1 + np.arange(80) % 2]
    enrol(client, *({"vector": one, "camera": "gate"} for one in looks + noise))
    group(context)
    assert client.count_people(NAME) == 2


def test_a_restore_spares_an_item_that_was_split_off_before_the_erasure(client, context, tmp_path):
    items, (person, _) = arrive(client, context, track(0, "a", 0) | {"person_id": "bo"}, track(0, "b", 2))
    back_up(context, backup := io.BytesIO())
    client.split_person(NAME, person, items[1:])
    finish(context, client.erase("bo", gallery=NAME))

    target = open_context({"REIDLOOP_HOME": tmp_path / "target"})
    listed = parse_erasures(client.export_erasures(tmp_path / "erasures.json").read_bytes())
    restore(target, io.BytesIO(backup.getvalue()), listed)
    with target.db.read() as session:
        assert [item.id for item in session.query(GalleryItem)] == items[1:]


@both_modes
def test_people_go_with_their_items_and_when_grouping_is_turned_off(client, context):
    items, (ann, _, bo, cy) = arrive(client, context, *(track(max(0, n - 1), f"c{n}", 0) for n in range(4)))
    client.merge_people(NAME, bo, [cy])
    client.put_gallery(NAME, retention_days=1)
    with context.db.write() as session:
        session.execute(update(GalleryItem).where(GalleryItem.id > items[0]).values(created_at=at(-(10**7))))
    expire_gallery_items(context)
    assert [(one["id"], one["sighting_count"]) for one in client.people(NAME)] == [(ann, 1)]
    expire_people(context)
    assert rows_left(context) == [1, 1, 0, 0]

    client.put_gallery(NAME, group_people=False)
    assert refusal(lambda: client.count_people(NAME)) == (409, "grouping_off")
    expire_people(context)
    assert (rows_left(context), grouping.galleries_that_wait(context)) == ([0, 0, 0, 0], {})
    client.put_gallery(NAME, group_people=True)
    group(context)
    assert owners(client, items[0])[0] > cy


@embedded_only
def test_the_command_and_the_dashboard_count_follow_and_correct(client, context, api, sign_in):  # noqa: F811
    items, (ann, _, bo) = arrive(
        client, context, track(0, "<b>", 0), track(0, "hall", 9), track(1, "hall", 20)
    )
    environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}

    def people(verb, *arguments, **more):
        return run("people", verb, NAME, *arguments, environment=environment, **more)

    assert people("count", "--captured-after", at(15).isoformat(), "--json") == {
        "count": 1,
        "waiting": 0,
        "items_without_time": 0,
        "outdated": 0,
        "regrouping": 0,
    }
    assert "<b>, hall" in people("list")
    assert "2026-03-01 12:09:00" in people("show", ann)
    new = people("split", ann, items[1], "--json")["id"]
    assert people("merge", ann, new, "--json")["sighting_count"] == 2
    assert "2 items" in people("erase", ann, typed="n\n", status=1)
    paged = api.get(f"/v1/galleries/east%20%3Cwing%3E%3F/people/{ann}?limit=1").json()
    assert (len(paged["sightings"]), paged["next_offset"]) == (1, 1)

    visitor, own = sign_in(), "/ui/galleries/east%20%3Cwing%3E%3F"
    assert f'href="{own}/people"' in visitor.get(own).text
    assert "Model-labelled people 2" in words(visitor.get(f"{own}/people"))
    assert "Model-labelled people 1" in words(visitor.post(f"{own}/people/find", data={"camera": "<b>"}))
    page = visitor.get(f"{own}/people/{ann}").text
    assert "<dt>&lt;b&gt;</dt>" in page
    assert '<rect x="89.28%" width="10.72%"' in page
    asked = visitor.post(f"{own}/people/merge/ask", data={"people": [ann, bo]})
    assert f"Person {ann} will have 3 sightings" in words(asked)
    assert ("&lt;b&gt;" in asked.text, "same moment" in asked.text) == (True, False)
    assert client.count_people(NAME) == 2
    merged = visitor.post(f"{own}/people/merge", data={"people": [ann, bo]})
    assert merged.headers["HX-Redirect"] == f"{own}/people/{ann}"
    visitor.post(f"{own}/people/{ann}/split", data={"item_ids": items[:2]}).raise_for_status()
    wanted = {"gallery": NAME, "grouped_people": ann}
    assert f"Erase person {ann} from" in words(visitor.post("/ui/erasures/ask", data=wanted))
    visitor.post("/ui/erasures", data=wanted).raise_for_status()
    assert [one["id"] for one in client.items(NAME)] == items[:2]
    asked = visitor.post(f"{own}/options/ask", data={"shown_group_people": "true"})
    assert "This deletes the gallery's people" in words(asked)


@pytest.mark.parametrize("service", ["embedded"], indirect=True)
def test_a_worker_groups_what_a_gallery_held_before_it_was_turned_on(service):
    add_version(service.context)
    service.client.put_gallery(NAME)
    enrol(service.client, *(track(look, camera, 2 * look) for look in range(3) for camera in "ab"))
    run(
        "gallery",
        "create",
        NAME,
        "--group-people",
        environment={"REIDLOOP_URL": service.url, "REIDLOOP_API_KEY": KEY},
    )
    wait_for(lambda: not service.client.count_ungrouped(NAME), "the worker to group the items")
    assert [one["sighting_count"] for one in service.client.people(NAME)] == [2, 2, 2]


def found_from(client, look, **options):
    found = client.search(NAME, vector=LOOKS[look], model_version=1, **options)
    return [one["item_id"] for one in found["matches"]], found["items_without_time"]


@both_modes
def test_search_people_and_the_list_of_items_agree_on_a_range_of_time(client, context):
    timeless = {"captured_at": None, "captured_until": None}
    tracks = track(0, "gate", 0), track(1, "gate", 5), track(2, "gate", 9) | timeless
    (early, late, never), people = arrive(client, context, *tracks)

    def seen(**times):
        items, without_time = found_from(client, 0, **times)
        assert sorted(items) == [one["id"] for one in client.items(NAME, **times)]
        assert [one["id"] for one in client.people(NAME, **times)] == owners(client, *sorted(items))
        assert without_time == client.count_without_time(NAME, **times) == 1
        return sorted(items)

    assert seen() == [early, late, never]
    assert seen(captured_after=at(0.5), captured_before=at(5)) == [early], "it began before the range"
    assert seen(captured_after=at(1)) == [early, late]
    assert seen(captured_after=at(7)) == [], "an enrolment is no sighting"
    client.relabel(NAME, [late], captured_until=at(8))
    assert seen(captured_after=at(7)) == [late]
    assert found_from(client, 0, camera="hall")[1] == client.count_without_time(NAME, camera="hall") == 0
    person = client.person(NAME, people[2], captured_after=NOON)
    assert (person["first_seen"], person["last_seen"], person["sightings"]) == (None, None, [])


def test_one_result_for_each_person_goes_by_the_grouped_people(client, context):
    regular = [track(0, f"c{minute % 2}", 2 * minute) for minute in range(30)]
    regular[7]["person_id"] = "ann"
    ids, people = arrive(client, context, *regular, track(1, "c0", 100), track(2, "c0", 110))
    client.merge_people(NAME, people[0], people[1:30])
    enrol(client, track(0, "c0", 200, person_id="ann"))  # not yet grouped
    for options in ({"k": 3}, {"k": 10, "rerank": True}):
        best, *others = found_from(client, 0, group_by="person", **options)[0]
        assert (best in ids[30:], sorted(others)) == (False, ids[30:])


@embedded_only
def test_the_command_and_the_dashboard_say_how_many_items_have_no_time(api, client, context, sign_in):  # noqa: F811
    (item,), (person,) = arrive(client, context, {"vector": LOOKS[0]})
    environment, visitor = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}, sign_in()
    for command in (["people", "count", NAME], ["people", "list", NAME], ["search", NAME, "--item", item]):
        said = run(*command, "--captured-after", "2026-01-01", environment=environment)
        assert "no range of time: 1." in said
    own, since = f"/ui/galleries/{quote(NAME, safe='')}", {"captured_after": "2026-01-01T00:00"}
    assert "Items with no time 1" in words(visitor.post(f"{own}/people/find", data=since))
    assert "1 item has no time" in words(visitor.post(f"{own}/search", data={"item_id": item, **since}))
    for page in ("people", f"people/{person}"):
        assert "No time" in words(visitor.get(f"{own}/{page}"))
