"""Erasing from a gallery, against imports and re-embedding."""

import pytest
from sqlalchemy import select

from reidloop_services.core.errors import NotFoundError
from reidloop_services.galleries.enrolment import enrol
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.personal_data import remove_items
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.search import Filters, Searcher
from reidloop_services.galleries.service import find_gallery, get_gallery, put_gallery
from reidloop_services.galleries.tables import GalleryItem, GalleryVector
from reidloop_services.imports import stage as importing
from reidloop_services.imports.job import start_import
from reidloop_services.imports.personal_data import expire_imports
from reidloop_services.jobs import scheduler
from reidloop_services.models.schemas import Photo
from reidloop_services.models.serving import ModelServer
from reidloop_services.ops.job_control import cancel_job, retry_job
from reidloop_services.privacy import erasure
from reidloop_services.privacy.inventory import take_inventory
from reidloop_services.privacy.orphans import referenced_keys
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.updates.promotion import promote
from tests.support.deployment import stored_keys
from tests.support.files import picture, pictures, zipped
from tests.support.jobs import work
from tests.support.learning import add_version, photos_of
from tests.support.modes import both_modes
from tests.support.traces import traces

CROWD = pictures(f"{name}-Example/{shot}.jpg" for name in ("Ann", "Bea", "Cy", "Dee") for shot in range(2))


@pytest.fixture
def models(context):
    add_version(context)
    put_gallery(context, "g", GalleryOptions(keep_images=True))
    return ModelServer(context)


def add(models, seed, person_id=None, gallery="g"):
    return enrol(models, gallery, [Entry(Photo("", picture(seed)), person_id)]).items[0].id


def request(context, **subject):
    return erasure.erase(context, ErasureRequest(gallery="g", **subject))


def vectors(context, item_id):
    with context.db.read() as session:
        return session.scalars(select(GalleryVector.vector).where(GalleryVector.item_id == item_id)).all()


def enrolled(context):
    with context.db.read() as session:
        return session.scalars(select(GalleryItem.person_id).order_by(GalleryItem.id)).all()


def after_embedding(monkeypatch, calls, action):
    """Run `action` once, between that pass of the network and the transaction that stores its vectors."""
    embed, made = ModelServer.embed, []

    def embed_then_act(*arguments):
        made.append(embed(*arguments))
        if len(made) == calls:
            action()
        return made[-1]

    monkeypatch.setattr(ModelServer, "embed", embed_then_act)


@both_modes
def test_a_person_leaves_one_gallery_whole_and_can_be_enrolled_and_erased_again(context, models):
    ann, bea = add(models, 1, "Ann-Example"), add(models, 2, "Bea-Example")
    put_gallery(context, "other", GalleryOptions())
    add(models, 3, "17", "other")
    searcher = Searcher(models)
    assert searcher.search("g", [Photo("", picture(1))], 5, Filters()).matches[0].item_id == ann
    theirs = {"Ann-Example", picture(1), *vectors(context, ann)}
    others = {"Bea-Example", picture(2), *vectors(context, bea)}
    assert traces(context, *theirs) == theirs

    job = request(context, person_id="Ann-Example")
    assert [one.item_id for one in searcher.search("g", [Photo("", picture(1))], 5, Filters()).matches] == [
        bea
    ]
    receipt = work(context, job).result
    assert receipt["removed"] == {"items": 1, "vectors": 1, "crops": 1, "upload_images": 0, "id_records": 0}
    assert traces(context, *theirs, *others) == others
    assert request(context, person_id="Ann-Example").result == receipt
    with pytest.raises(NotFoundError, match="Nothing is stored"):
        request(context, person_id="17")

    add(models, 1, "Ann-Example")
    assert work(context, request(context, person_id="Ann-Example")).id != job.id
    assert enrolled(context) == ["Bea-Example", "17"]


def test_items_without_a_person_are_erased_by_their_ids_in_their_own_gallery_alone(context, models):
    put_gallery(context, "other", GalleryOptions(retention_days=1))
    own, foreign = add(models, 1), add(models, 2, gallery="other")
    job = work(context, request(context, item_ids=[own, foreign]))
    assert job.result["removed"] == {"items": 1, "vectors": 1, "crops": 1}
    assert request(context, item_ids=[own]).id == job.id
    with pytest.raises(NotFoundError, match="none of these items"):
        request(context, item_ids=[foreign])

    held = {one.kind: one for one in take_inventory(context).items}
    assert (held["gallery_vectors"].count, held["gallery_crops"].count) == (1, 0)
    assert held["gallery_vectors"].deadline, "all that is left expires"
    add(models, 3)
    assert not next(one for one in take_inventory(context).items if one.kind == "gallery_vectors").deadline


@both_modes
def test_an_erasure_wins_against_re_embedding_and_the_rollback_after_it(context, models, monkeypatch):
    ann, bea = add(models, 1, "Ann-Example"), add(models, 2, "Bea-Example")
    theirs = vectors(context, ann)
    add_version(context, 2)
    after_embedding(monkeypatch, 1, lambda: work(context, request(context, person_id="Ann-Example")))
    for version in (2, 1):
        work(context, promote(context, version))
        assert get_gallery(context, "g").model_version == version
        assert (len(vectors(context, ann)), len(vectors(context, bea))) == (0, 2)
    assert not traces(context, picture(1), *theirs)


@pytest.mark.parametrize("person", ["Ann-Example", "Bea-Example", "Dee-Example"])
def test_an_erasure_wins_against_an_import_that_is_before_at_or_past_the_person(
    context, models, monkeypatch, person
):
    monkeypatch.setattr(importing, "BATCH", 3)
    job, erasures = start_import(context, "g", iter([zipped(CROWD)])), []
    after_embedding(monkeypatch, 2, lambda: erasures.append(request(context, person_id=person)))

    assert work(context, job).result["enrolled"] == 6
    assert enrolled(context) == [path.split("/")[0] for path in CROWD if person not in path]
    assert work(context, erasures[0]).result["removed"]["upload_images"] == 2
    assert not traces(context, person, *photos_of(CROWD, person))
    assert stored_keys(context) == referenced_keys(context)


def test_a_stopped_import_is_retried_without_the_person_and_a_later_one_is_free(context, models):
    stopped = start_import(context, "g", iter([zipped(CROWD)]))
    cancel_job(context, stopped.id)
    work(context, request(context, person_id="Ann-Example"))
    assert not traces(context, "Ann-Example", *photos_of(CROWD, "Ann-Example"))
    assert work(context, retry_job(context, stopped.id)).result["enrolled"] == 6
    later = work(context, start_import(context, "g", iter([zipped(CROWD)]))).result
    assert (later["enrolled"], later["repeated"]) == (2, 6)


def test_an_import_outlives_the_erasure_of_its_only_person_and_forgets_rejected_names(context, models):
    files = {"manifest.csv": b"path,person_id\nx.jpg,Ann-Example", "x.jpg": picture()}
    emptied = start_import(context, "g", iter([zipped(files)]))
    work(context, request(context, person_id="Ann-Example"))
    assert work(context, emptied).result["enrolled"] == 0

    job = start_import(context, "g", iter([zipped(CROWD | {"Eve-Example/0.jpg": b""})]))
    assert work(context, job).result["rejected"][0]["path"] == "Eve-Example/0.jpg"
    work(context, request(context, person_id="Eve-Example"))
    assert not traces(context, "Eve-Example")


def test_an_import_whose_purge_failed_can_be_retried(context, models):
    job = start_import(context, "g", iter([zipped(CROWD)]))
    scheduler.report_failure(
        context, work(context, job, until="purge").lease, "store_down", "The store is down."
    )
    assert work(context, retry_job(context, job.id)).state == "succeeded"
    assert stored_keys(context) == referenced_keys(context)


def test_spaces_around_an_id_make_no_other_person(context, models):
    for seed, person_id in enumerate(["Ann", "Ann ", "Anna"]):
        add(models, seed, person_id)
    assert work(context, request(context, person_id="Ann")).result["removed"]["items"] == 2


@pytest.mark.parametrize("cause", ["an item is erased", "the items expire", "the id is erased"])
def test_an_imports_examples_do_not_outlast_its_items(context, models, cause):
    work(context, start_import(context, "g", iter([zipped(pictures(["Ann-Example/0.jpg", "Bo/0.jpg"]))])))
    assert {one.kind: one.count for one in take_inventory(context).items}["report_examples"] == 2
    with context.db.write() as session:
        item_id = session.scalars(select(GalleryItem.id).filter_by(person_id="Ann-Example")).one()
        if cause != "an item is erased":
            remove_items(session, find_gallery(session, "g"), GalleryItem.id == item_id)
    if cause == "the items expire":
        put_gallery(context, "g", GalleryOptions(retention_days=1e-9))
        expire_imports(context)
        assert context.db.scrub()
    else:
        whom = {"item_ids": [item_id]} if cause == "an item is erased" else {"person_id": "Ann-Example"}
        assert work(context, request(context, **whom)).state == "succeeded"
    assert not traces(context, "Ann-Example")
