import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from PIL import ExifTags, Image
from sqlalchemy import select

from reidloop import ApiError
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.images import decode
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import embed
from reidloop_engine.runtime import Runtime
from reidloop_services.galleries.enrolment import insert_items
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.service import find_gallery
from reidloop_services.jobs.tables import Stage
from reidloop_services.models.schemas import Photo
from reidloop_services.privacy.erase_stage import SILENT_PROCESS
from reidloop_services.privacy.orphans import referenced_keys
from reidloop_services.updates.stages.publish import SMALL_BACKLOG
from tests.support.deployment import TINY
from tests.support.files import picture, saved, write_folder
from tests.support.modes import MODES
from tests.support.servers import wait_for
from tests.support.traces import traces

VISITORS = GeneratedSite(7)
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def fill(client, gallery, people=3, **options):
    client.put_gallery(gallery, **options)
    for person in range(people):
        taken = NOON + timedelta(hours=person)
        client.enrol(
            gallery,
            VISITORS.photo(person),
            person_id=f"00{person}",
            camera=f"c{person % 2}",
            captured_at=taken,
        )


def found(result):
    return [match["person_id"] for match in result["matches"]]


@pytest.mark.parametrize("learned", MODES, indirect=True)
def test_search_ranks_filters_and_follows_enrolment(learned):
    client, query = learned.client, VISITORS.photo(1)
    client.put_gallery("lobby")
    assert client.search("lobby", query)["matches"] == []
    fill(client, "lobby")

    result = client.search("lobby", query, k=10)
    best = result["matches"][0]
    assert (result["model_version"], len(result["matches"])) == (client.model()["version"], 3)
    assert (best["person_id"], best["camera"], best["is_match"]) == ("001", "c1", True)
    assert best["score"] == pytest.approx(1, abs=1e-4)
    assert not any(match["is_match"] for match in client.search("lobby", picture())["matches"])

    assert found(client.search("lobby", query, k=1, camera="c0")) in (["000"], ["002"])
    assert found(client.search("lobby", query, person_id="002")) == ["002"]
    half_past_one = datetime(2026, 3, 1, 15, 30, tzinfo=timezone(timedelta(hours=2)))
    assert found(client.search("lobby", query, captured_after=half_past_one)) == ["002"]
    assert found(client.search("lobby", query, captured_before=half_past_one)) == ["001", "000"]
    compact = learned.http.post(
        "/v1/galleries/lobby/search", files={"image": query}, data={"captured_after": "20260302"}
    )
    assert compact.json()["matches"] == []

    track = [VISITORS.photo(5, shot=shot) for shot in range(2)]
    client.enrol("lobby", track, person_id="<script>")
    first, second = client.search("lobby", track, k=2)["matches"]
    assert first["person_id"] == second["person_id"] == "<script>"
    assert first["score"] == pytest.approx(second["score"], abs=1e-4), "a track is its images' mean"
    assert not learned.holds_any([query, *track])


@pytest.mark.slow
def test_the_workers_index_a_gallery_that_outgrows_exact_search_and_erase_from_it(learned):
    client, query, count = learned.client, VISITORS.photo(1), learned.context.settings.exact_search_items
    fill(client, "large")
    strangers = np.random.default_rng(0).normal(0, 0.01, (count, len(client.embed(query)["embeddings"][0])))
    with learned.context.db.write() as session:
        entries, gallery = [Entry(Photo("", b""))] * count, find_gallery(session, "large")
        insert_items(session, gallery, 1, entries, {1: strangers}, [None] * count)
    exact = client.search("large", query, k=3)

    wait_for(lambda: next(client.jobs())["kind"] == "index", "the sweeper to start the job")
    assert learned.succeed(next(client.jobs()))["result"] == {"indexed": count + 3}
    wait_for(lambda: client.search("large", query, k=3) != exact, "the API to take up the index")
    indexed = client.search("large", query, k=3)
    assert found(indexed) == found(exact)
    assert indexed["matches"][0]["score"] == pytest.approx(1, abs=0.002)

    receipt = learned.succeed(client.erase("001", gallery="large"))["result"]
    assert SILENT_PROCESS not in receipt["not_removed"]
    assert found(client.search("large", query, k=1)) == found(exact)[1:2]
    # This one is hardly more like the query than the strangers are, so the index may rank it behind them.
    assert found(client.search("large", VISITORS.photo(2), k=1)) == ["002"]
    assert {one["kind"]: one["count"] for one in client.inventory()}["indexed_vectors"] == count + 2
    learned.succeed(client.delete_gallery("large"))


def test_one_bad_image_enrols_nothing(learned):
    learned.client.put_gallery("strict", keep_images=True)
    with pytest.raises(ApiError, match=r"Image 2 .* the file is empty"):
        learned.client.enrol("strict", [VISITORS.photo(30), b""])
    assert learned.client.gallery("strict")["item_count"] == 0
    assert not learned.holds_any([VISITORS.photo(30)])


def test_a_rotated_photo_and_the_exported_model_give_the_same_vector(learned, tmp_path):
    upright, exif = decode(VISITORS.photo(0)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    reply = learned.client.embed(
        [VISITORS.photo(0), saved(upright.rotate(180).convert("RGBA"), "PNG", exif=exif)]
    )
    exported = Embedder.from_bytes(
        learned.client.export(reply["model_version"], tmp_path / "model").read_bytes()
    )
    runtime = Runtime.detect("float32")
    expected = embed(runtime.place(exported), [upright, upright], runtime)
    np.testing.assert_allclose(reply["embeddings"], expected, atol=0.02)  # It may serve in 8 bits.


def test_crops_go_when_keeping_stops_when_items_expire_and_with_the_gallery(learned):
    client, crops = learned.client, [VISITORS.photo(person) for person in range(20, 23)]
    for name, crop in zip(("stops", "expires", "deleted"), crops, strict=True):
        client.put_gallery(name, keep_images=True)
        client.enrol(name, crop)
        assert client.put_gallery(name, retention_days=30)["keep_images"]
        assert learned.holds_any([crop])
        assert len(client.search(name, crop)["matches"]) == 1

    assert client.put_gallery("stops", keep_images=False)["item_count"] == 1
    client.put_gallery("expires", retention_days=1e-9)
    assert learned.succeed(client.delete_gallery("deleted"))["result"]["removed"] == {"items": 1}

    wait_for(lambda: client.search("expires", crops[1])["matches"] == [], "the item to expire")
    wait_for(lambda: learned.objects() == referenced_keys(learned.context), "the crops to go")
    assert not learned.holds_any(crops)
    assert client.put_gallery("deleted")["item_count"] == 0


@pytest.mark.parametrize("learned", MODES, indirect=True)
def test_a_sites_person_is_found_by_photo_and_erased_by_the_workers(learned):
    client = learned.client
    item = next(client.memory("a"))
    person, image = item["person_id"], client.memory_image(item)
    (best,) = client.erasure_candidates(image, domain="a", k=1)["candidates"]
    assert (best["person_id"], best["is_match"]) == (person, True)
    assert traces(learned.context, person, client.memory_image(best)) == {person, client.memory_image(best)}

    job = learned.succeed(client.erase(person, domain="a"))
    assert job["result"]["removed"]["memory_images"] > 0
    assert not traces(learned.context, person, image)
    assert client.erase(person, domain="a") == job == next(client.erasures())["job"]
    assert person not in {
        one["person_id"] for one in client.erasure_candidates(image, domain="a")["candidates"]
    }


@pytest.mark.parametrize("learned", ["cluster"], indirect=True)
def test_kept_images_and_vectors_alone_follow_a_switch_and_a_rollback(learned, sites, tmp_path):
    client, query = learned.client, VISITORS.photo(1)
    fill(client, "vectors")
    fill(client, "crops", keep_images=True)
    crowd = {f"crowd-{number}/0.jpg": picture(number) for number in range(SMALL_BACKLOG)} | {"x/0.jpg": b""}
    imported = learned.succeed(client.import_gallery("crops", write_folder(crowd, tmp_path)))["result"]
    assert (imported["enrolled"], imported["rejected"][0]["path"]) == (SMALL_BACKLOG, "x/0.jpg")

    def searched_by(gallery, photo=query):
        result = client.search(gallery, photo, k=1)
        assert result["matches"][0]["score"] == pytest.approx(1, abs=1e-4), "query and gallery must agree"
        return result["model_version"]

    first_vector = client.embed(query)["embeddings"][0]
    with ThreadPoolExecutor(1) as pool:
        update = pool.submit(
            learned.learn, sites["b"], "b", TINY | {"train.steps": 3, "train.learning_rate": 2e-4}
        )
        latecomers = []
        while not update.done():  # which must not starve the switch
            assert searched_by("crops") in (1, 2)
            latecomers.append(picture(1000 + len(latecomers)))
            client.enrol("crops", latecomers[-1])
            if len(latecomers) % 10 == 0:
                time.sleep(0.5)  # the update needs some of the processor
    assert update.result()["result"]["promoted"]
    with learned.context.db.read() as session:
        publish = select(Stage.queue).where(Stage.job_id == update.result()["id"], Stage.name == "publish")
        assert session.scalar(publish) == "gpu"
    assert np.dot(first_vector, client.embed(query)["embeddings"][0]) < 0.999, "so that a mix would show"
    assert searched_by("crops") == 2
    mapped = client.search("vectors", query, k=1)
    assert (mapped["model_version"], found(mapped)) == (2, ["001"])
    assert {searched_by("crops", photo) for photo in latecomers[-30:]} == {2}

    for gallery in ("crops", "vectors"):
        client.enrol(gallery, VISITORS.photo(9))
    assert searched_by("vectors", VISITORS.photo(9)) == client.gallery("vectors")["model_version"] == 2
    old, new = client.gallery("vectors")["versions"]
    assert (old["items"], old["mapped"], new["items"], new["mapped"]) == (3, True, 1, False)
    assert old["retained"].keys() == client.model()["mapping"].keys() == {"a", "b"}
    learned.succeed(client.promote(1))
    assert searched_by("vectors") == searched_by("crops") == searched_by("crops", VISITORS.photo(9)) == 1
