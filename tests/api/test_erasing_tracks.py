"""Erasing someone who has no id: from a site of tracks, and from videos."""

import base64
import io

import pytest
from sqlalchemy import select

from reidloop import ApiError, Client
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.image_set import Track, read_pack
from reidloop_engine.data.images import decode
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.service import get_job
from reidloop_services.ops.backups.backup import back_up
from reidloop_services.ops.backups.erasures import parse_erasures
from reidloop_services.ops.backups.restore import restore
from reidloop_services.privacy.orphans import referenced_keys
from reidloop_services.sites.evaluation_sets import open_evaluation_set
from reidloop_services.sites.tables import EvaluationSet, Link, MemoryItem
from reidloop_services.updates.promotion import promote
from tests.support.deployment import KEY, open_context, stored_keys
from tests.support.jobs import accept, run, work
from tests.support.learning import add_version, start, start_update
from tests.support.modes import embedded_only
from tests.support.traces import traces, undeclared
from tests.support.video import Scene

SITE = GeneratedSite(1, people=14, shots=2)


@pytest.fixture
def client(api):
    return Client(str(api.base_url), KEY)


@pytest.fixture
def files(tmp_path):
    root = SITE.write_tracks(tmp_path / "site")
    return {str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*.*")}


def finish(context, job):
    return work(context, get_job(context, job["id"]))


def crops_of(files, *names):
    keys = tuple(f"{name.partition('/')[2]}/" for name in names)
    return [content for path, content in files.items() if path.startswith(keys)]


def held_out(context):
    with context.db.read() as session:
        return session.scalars(select(EvaluationSet).where(EvaluationSet.key.is_not(None))).one()


def blurred_crops_of(context, name):
    with context.store.open(held_out(context).key) as file:
        pack = read_pack(file)
        (own,) = (own for track, own in pack.by_track.items() if name.endswith(f"/{track.key}"))
        return [pack.read(index) for index in own]


def test_a_photo_reaches_tracks_linked_people_and_links_and_so_does_a_restore(
    client, context, files, tmp_path
):
    work(context, start(context, "a", files, promote=False))
    add_version(context, 2)
    work(context, promote(context, 2))  # so that the upload stays
    assert not undeclared(context)
    with context.db.read() as session:
        items, link = session.scalars(select(MemoryItem)).all(), session.scalars(select(Link)).first()
    item = max(items, key=lambda one: len(one.tracks))
    track, tested, answered = (
        item.tracks[0],
        held_out(context).tracks[0],
        f"{link.upload_id}/{link.first_track}",
    )
    assert len(item.tracks) > 1
    client.answer_link("a", link.id, "same")
    back_up(context, backup := io.BytesIO())

    found = client.erasure_candidates(crops_of(files, track)[0], domain="a", k=1000, pictures=True)
    best, *_ = candidates = found["candidates"]
    assert (best["track"], best["person_id"], found["more"]) == (track, None, False)
    assert decode(base64.b64decode(best["picture"].partition(",")[2])).height <= 128
    assert sum(bool(one["track"]) for one in candidates) == SITE.people * SITE.cameras
    assert {one["person_id"] for one in candidates if one["model_labelled"]} == {
        one.person_id for one in items
    }
    assert client.preview_erasure(domain="a", tracks=[track])["linked_tracks"] == sorted(item.tracks[1:])
    assert client.preview_erasure(item.person_id, domain="a")["linked_tracks"] == sorted(item.tracks)

    kept_after = [context.store.get(item.key), *blurred_crops_of(context, tested)]
    theirs = [*kept_after, *crops_of(files, *item.tracks, tested, answered)]
    assert traces(context, *theirs) == set(theirs)
    job = client.erase(domain="a", tracks=[track, tested, answered])
    with open_evaluation_set(context, held_out(context).id) as images:  # before its pack is rewritten
        assert not any(tested.endswith(f"/{one.key}") for one in images.by_track)
    receipt = finish(context, job).result
    assert not traces(context, *theirs, item.person_id, track, tested)
    assert "not_found" not in receipt
    assert [receipt["removed"][kind] for kind in ("evaluation_images", "training_packs", "link_answers")] == [
        2,
        1,
        1,
    ]
    assert (held_out(context).kind, stored_keys(context)) == ("label-free", referenced_keys(context))
    assert not any("link" in key for key in stored_keys(context))
    assert client.erase(domain="a", tracks=[track])["id"] == job["id"]

    left = client.erasure_candidates(crops_of(files, track)[0], domain="a", k=1000)["candidates"]
    left = [one["track"] for one in left if one["track"]]
    assert 0 < len(left) == SITE.people * SITE.cameras - receipt["removed"]["upload_images"] // SITE.shots
    assert traces(context, *crops_of(files, *left)) == set(crops_of(files, *left))
    work(context, start_update(context, "a"), until="style")
    assert client.domain("a")["report"]["tracks"] == len(left)

    target, listed = (
        open_context({"REIDLOOP_HOME": tmp_path / "restored"}),
        client.export_erasures(tmp_path / "list"),
    )
    assert all(one in backup.getvalue() for one in kept_after)
    restore(target, io.BytesIO(backup.getvalue()), parse_erasures(listed.read_bytes()))
    assert not traces(target, *kept_after, item.person_id, track, tested)


@embedded_only
def test_an_update_starts_again_without_the_tracks_and_tomorrows_are_others(client, context, files):
    add_version(context)
    job = start(context, "a", files)
    upload = work(context, job, until="ingest")
    names = [
        one["track"] for one in client.erasure_candidates(SITE.photo(3), domain="a", k=1000)["candidates"]
    ]
    theirs = [name for name in names if SITE.person_of(Track(*name.split("/")[1:])) == 3]
    assert names[0] in theirs, "found in an archive that ingest has not read"
    run(upload)

    styling = work(context, job, until="style")
    receipt = finish(context, client.erase(domain="a", tracks=[*theirs, f"{theirs[0]}0000"])).result
    assert (receipt["restarted_jobs"], receipt["not_found"]) == ([job.id], 1)
    assert not scheduler.renew(context, styling.lease)
    work(context, job, until="style")
    assert not traces(context, *crops_of(files, *theirs))

    work(context, start_update(context, "a", files), until="style")
    assert client.domain("a")["report"]["tracks"] == len(names)
    with pytest.raises(ApiError, match="Nothing is stored"):
        client.erase(domain="a", tracks=["camera-1/1"])


@embedded_only
@pytest.mark.parametrize("moment", ["in its archive", "overtaken by ingest", "being cut"])
def test_videos_that_are_not_yet_cut_go_if_asked_for(client, context, moment):
    footage = Scene(people=2, frames=12).footage("gate", "lobby")
    add_version(context)
    job = accept(context, "a", footage)
    if moment == "being cut":
        run(work(context, job, until="cut"))
        cutting = work(context, job, until="cut")
        assert "were kept: 2" in " ".join(client.preview_erasure("7", domain="a")["not_removed"])
    assert client.erasure_candidates(SITE.photo(3), domain="a")["uncut_videos"] == 2

    erasure = client.erase(domain="a", uncut_videos=True)
    if moment == "being cut":
        assert not scheduler.renew(context, cutting.lease)
    if moment == "overtaken by ingest":
        work(context, job)
    assert finish(context, erasure).result["removed"]["videos"] == 2
    assert not traces(context, footage["gate.mp4"], footage["lobby.mp4"], b"JFIF")
    assert work(context, job).state == "failed"
    assert "deleted by an erasure" in client.domain("a")["report"]["rejected"][0]["reason"]

    work(context, start_update(context, "a", footage), until="cut")
    assert traces(context, footage["gate.mp4"]), "a later upload is not bound"

    finish(context, client.delete_domain("a"))
    assert not traces(context, "gate.mp4")
