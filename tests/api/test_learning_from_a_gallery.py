"""An update of a gallery's kept crops, and the erasures that follow them into the site."""

import io
import re
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from sqlalchemy import select

from reidloop import Client
from reidloop.errors import ApiError
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.image_set import read_pack
from reidloop_engine.linking.site import Links
from reidloop_services.galleries.personal_data import remove_items
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import GalleryItem
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.ops.backups.backup import back_up
from reidloop_services.ops.backups.erasures import parse_erasures
from reidloop_services.ops.backups.restore import restore
from reidloop_services.people.tables import Person, Sighting
from reidloop_services.sites.tables import EvaluationSet, LearnedItem, MemoryItem, MemorySource, Upload
from reidloop_services.updates.stages.purge import expire_uploads
from tests.support.commands import run as command
from tests.support.deployment import KEY, TINY, open_context
from tests.support.jobs import run, work
from tests.support.learning import add_version, go_live
from tests.support.modes import both_modes
from tests.support.traces import traces, undeclared

SITE, NOON = GeneratedSite(3), datetime(2026, 3, 1, 12, tzinfo=UTC)
FROM_GALLERY = {"gallery": "g", "recipe": "quick", "overrides": TINY}


@pytest.fixture
def client(api, context):
    add_version(context)
    with Client(str(api.base_url), KEY) as client:
        client.put_gallery("g", keep_images=True)
        yield client


def crops(person, camera):
    return [SITE.photo(person, camera, shot) for shot in range(2)]


def fill(client, people=10, named=False, first=0):
    """Each person passes both cameras in their own minute. Gives the items' ids, by person and camera."""
    return {
        (person, camera): client.enrol(
            "g",
            crops(person, camera),
            person_id=f"visitor-{person:02d}" if named else None,
            camera=f"camera-{camera}",
            track_id=str(person),
            captured_at=NOON + timedelta(minutes=person),
            captured_until=NOON + timedelta(minutes=person, seconds=30),
        )[0]["id"]
        for person in range(first, first + people)
        for camera in range(2)
    }


def start(client, context, **options):
    return get_job(context, client.upload(None, "a", **FROM_GALLERY | options)["id"])


def erase(client, context, *person_id, **whom):
    return work(context, get_job(context, client.erase(*person_id, gallery="g", **whom)["id"])).result


def artifact(context, job, name):
    with context.db.read() as session:
        return context.store.get(session.get_one(Artifact, (job.id, name)).key)


def trained_items(context, job):
    return {int(track.track_id) for track in read_pack(io.BytesIO(artifact(context, job, "train"))).by_track}


def copied_items(context):
    with context.db.read() as session:
        return set(session.scalars(select(LearnedItem.item_id)))


@both_modes
def test_a_range_of_time_is_learned_with_its_person_ids_and_the_log_names_both(client, context, api):
    items = fill(client, 12, named=True)
    service = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
    times = ["--captured-after", "2026-03-01T13:01:15", "--captured-before", "2026-03-01T13:11"]
    command(
        "upload",
        "--name",
        "a",
        "--from-gallery",
        "g",
        *times,
        "--timezone",
        "Europe/Paris",
        environment=service,
    )
    work(context, get_job(context, next(client.jobs())["id"]), until="style")

    assert copied_items(context) == {item for (person, _), item in items.items() if 1 <= person <= 10}
    report = client.domain("a")["report"]
    assert (report["images"], report["people"], report["cameras"], report["tracks"]) == (40, 10, 2, 20)
    entry = next(one for one in client.audit() if one["action"] == "upload")
    assert (entry["domain"], entry["gallery"], entry["outcome"]) == ("a", "g", "ok")
    assert entry["target"] == "items from 2026-03-01T13:01:15 before 2026-03-01T13:11:00"
    assert not undeclared(context)


def test_what_cannot_be_learned_is_refused_at_once(client, api):
    def refusal(**options):
        with pytest.raises(ApiError) as refused:
            client.upload(None, "a", **options)
        return refused.value.code

    client.put_gallery("bare")
    fill(client, 1)
    assert refusal(gallery="bare") == "images_not_kept"
    assert refusal(gallery="nowhere") == "gallery_not_found"
    assert refusal(gallery="g", captured_before=NOON) == "no_items"
    assert refusal(gallery="g", captured_after=NOON, captured_before=NOON) == "invalid_request"
    assert refusal(gallery="g", layout="video") == refusal(captured_after=NOON) == "invalid_request"
    assert "not both" in api.post("/v1/domains?name=a&gallery=g", content=b"an archive").json()["detail"]
    for rights in ({"role": "investigator"}, {"role": "trainer", "galleries": ["g"]}):
        secret = api.post("/v1/keys", json={"name": rights["role"], **rights}).json()["key"]
        assert (
            api.post(
                "/v1/domains?name=a&gallery=g", headers={"Authorization": f"Bearer {secret}"}
            ).status_code
            == 403
        )
    assert list(client.domains()) == []


def test_merges_and_splits_bind_the_linking_against_what_the_images_say(client, context):
    items = fill(client, 14)
    client.put_gallery("g", group_people=True)
    with context.db.write() as session:  # as if the model had grouped each person rightly
        gallery = find_gallery(session, "g")
        session.add_all(Person(id=person + 1, gallery_id=gallery.id) for person in range(14))
        session.flush()
        seen = {"gallery_id": gallery.id, "seen_at": NOON, "seen_until": NOON, "version": 1}
        session.add_all(
            Sighting(item_id=item, person=person + 1, **seen) for (person, _), item in items.items()
        )
    client.merge_people("g", 1, [2, 3, 4])
    for person in range(4, 14):
        client.split_person("g", person + 1, [items[person, 1]])

    job = start(client, context)
    work(context, job, until="evaluate")
    linked = Links.from_bytes(artifact(context, job, "links")).people
    person_of = {int(key.rpartition("/")[2]): person for key, person in linked.items()}
    merged = [
        item for (person, _), item in items.items() if person < 4 and item in trained_items(context, job)
    ]
    assert len(merged) > 2
    assert len({person_of[item] for item in merged}) == 1
    pairs = [[person_of.get(items[person, camera]) for camera in range(2)] for person in range(4, 14)]
    assert any(map(any, pairs))
    assert not any(one == other for one, other in pairs if one)


@both_modes
def test_an_erasure_from_the_gallery_wins_at_every_stage_of_the_update(client, context):
    items = fill(client, 14, named=True)
    job = start(client, context)
    for person, stage in enumerate(("unpack", "ingest", "train")):
        overtaken = work(context, job, until=stage)
        if stage == "train":
            person = next(
                person for (person, _), item in items.items() if item in trained_items(context, job)
            )
        receipt = erase(client, context, f"visitor-{person:02d}")
        assert receipt["restarted_jobs"] == [job.id]
        assert not scheduler.renew(context, overtaken.lease)
        assert not traces(context, f"visitor-{person:02d}", *crops(person, 0), *crops(person, 1))
    work(context, job, until="style")
    assert client.domain("a")["report"]["people"] == 11


def test_an_erasure_reaches_the_memory_and_the_scores_after_the_items_have_expired(
    client, context, api, tmp_path
):
    items = fill(client, 12, named=True)
    go_live(context, start(client, context))
    with context.db.write() as session:
        remove_items(session, find_gallery(session, "g"), GalleryItem.id > 0)
        rows = [*session.scalars(select(MemoryItem)), *session.scalars(select(MemorySource))]
        remembered = next(row.person_id for row in rows if row.person_id)
        tested = session.scalars(select(EvaluationSet).where(EvaluationSet.key.is_not(None))).one().people[0]
    back_up(context, backup := io.BytesIO())

    service = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
    said = command("erase", remembered, "--gallery", "g", "--dry-run", environment=service)
    assert re.search(r"The site 'a' learned them.* memory images", " ".join(said.split()))
    receipt = erase(client, context, remembered)
    assert "In the site 'a': Model versions that learned" in " ".join(receipt["not_removed"])
    assert work(context, get_job(context, receipt["site_erasures"][0])).result["removed"]["memory_images"]
    receipt = erase(client, context, item_ids=[items[int(tested[-2:]), 0]])
    assert work(context, get_job(context, receipt["site_erasures"][0])).result["removed"]["evaluation_images"]
    assert not receipt.get("not_found")
    assert not traces(context, remembered, tested)

    restored, listed = (
        open_context({"REIDLOOP_HOME": tmp_path / "restored"}),
        client.export_erasures(tmp_path / "list"),
    )
    restore(restored, io.BytesIO(backup.getvalue()), parse_erasures(listed.read_bytes()))
    assert not traces(restored, remembered, tested)
    with restored.db.read() as session:
        assert find_gallery(session, "g").keep_images


def test_a_later_update_leaves_out_the_tracks_that_the_site_erased_or_is_scored_on(client, context):
    items, first = fill(client, 20), start(client, context)
    work(context, first, until="style")
    client.cancel(first.id)
    trained = trained_items(context, first)
    with context.db.read() as session:
        track = session.scalars(select(LearnedItem.track).filter_by(item_id=min(trained))).one()
    work(context, get_job(context, client.erase(domain="a", tracks=[track])["id"]))

    second = get_job(context, client.update("a", **FROM_GALLERY)["id"])
    work(context, second, until="style")
    assert len(items) > len(trained)
    assert get_job(context, second.id).stages[0].details["items"] == len(trained) - 1


def test_an_update_from_the_whole_gallery_is_scored_only_on_items_that_are_new(client, context):
    fill(client, 20)
    work(context, first := start(client, context), until="style")
    client.cancel(first.id)
    new = fill(client, 10, first=20)

    work(context, get_job(context, client.update("a", **FROM_GALLERY)["id"]), until="style")
    with context.db.read() as session:
        held_out = session.scalars(select(EvaluationSet).filter_by(is_new_footage=True)).one().tracks
    assert set() < {int(name.rpartition("/")[2]) for name in held_out} <= set(new.values())


def test_a_deleted_gallery_names_the_sites_that_keep_what_they_learned(client, context):
    fill(client)
    work(context, start(client, context), until="style")
    waiting = get_job(context, client.upload(None, "b", **FROM_GALLERY)["id"])
    receipt = work(context, get_job(context, client.delete_gallery("g")["id"])).result
    assert receipt["not_removed"][0].startswith("The site 'a' learned from this gallery")
    assert "no item left to learn from" in work(context, waiting).error.detail
    assert not copied_items(context)


def test_a_refused_copy_counts_as_learned_only_until_it_is_purged(client, context):
    def counted():
        return sum(one["count"] for one in client.inventory() if one["kind"] == "learned_items")

    fill(client, 2, named=True)
    assert work(context, start(client, context)).error.code == "unusable_upload"
    assert counted() == 4
    with context.db.write() as session:
        session.scalars(select(Upload)).one().retained_until = NOON
    expire_uploads(context)
    assert counted() == 0
    receipt = work(context, get_job(context, client.delete_gallery("g")["id"])).result
    assert "learned from" not in " ".join(receipt["not_removed"])


@pytest.mark.parametrize("is_first_retried", [False, True])
def test_two_copies_made_before_either_is_read_keep_training_and_scores_apart(
    client, context, is_first_retried
):
    def held_out(job):
        with context.db.read() as session:
            upload_id = session.get_one(Job, job.id).upload_id
            tracks = session.scalar(select(EvaluationSet.tracks).filter_by(upload_id=upload_id)) or []
        return {int(name.rpartition("/")[2]) for name in tracks}

    def run_stage(job, name):
        with context.db.read() as session:
            stage_id = session.get_one(Job, job.id).stage(name).id
        run(Attempt(context, scheduler.claim(context, stage_id)))

    fill(client, 24)
    ranges = [
        {"captured_before": NOON + timedelta(minutes=16)},
        {"captured_after": NOON + timedelta(minutes=4)},
    ]
    jobs = [start(client, context, **ranges[0]), client.update("a", **FROM_GALLERY | ranges[1])]
    jobs[1] = get_job(context, jobs[1]["id"])
    for job in jobs:
        run_stage(job, "unpack")
    if is_first_retried:
        client.cancel(jobs[0].id)
        client.retry(jobs[0].id)
        jobs.reverse()
    for job in jobs:
        run_stage(job, "ingest")

    trained, tested = (
        {*find(jobs[0]), *find(jobs[1])} for find in (partial(trained_items, context), held_out)
    )
    assert all(map(held_out, jobs))
    assert not trained & tested

    item = min(trained_items(context, jobs[0]) & trained_items(context, jobs[1]))
    with context.db.read() as session:
        one, other = session.scalars(select(LearnedItem.track).filter_by(item_id=item))
    assert client.preview_erasure(domain="a", tracks=[one])["linked_tracks"] == [other]


def test_the_log_names_each_site_that_an_erasure_from_the_gallery_reaches(client, context, api):
    items = fill(client, named=True)
    work(context, start(client, context), until="ingest")
    receipts = [erase(client, context, "visitor-00")]
    job = api.delete(f"/v1/galleries/g/items/{items[1, 0]}").json()["job"]
    receipts.insert(0, work(context, get_job(context, job["id"])).result)
    logged = [
        (one["gallery"], [one["job_id"]], one["outcome"]) for one in client.audit(action="erase", domain="a")
    ]
    assert logged == [("g", one["site_erasures"], "ok") for one in receipts]
