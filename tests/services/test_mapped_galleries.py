"""Galleries without images, across promotions and rollbacks."""

from dataclasses import replace

import pytest
from sqlalchemy import delete, select, update

from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.evaluation.evaluate import embed_set
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.objects import empty_trash
from reidloop_services.galleries.enrolment import enrol
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.index import building
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.search import Filters, Searcher
from reidloop_services.galleries.service import find_gallery, get_gallery, put_gallery
from reidloop_services.galleries.tables import GalleryVector, StoredSegment
from reidloop_services.galleries.thresholds import Rates
from reidloop_services.models.schemas import Photo
from reidloop_services.models.service import get_model
from reidloop_services.models.serving import ModelServer
from reidloop_services.models.tables import Version
from reidloop_services.ops.job_control import cancel_job
from reidloop_services.privacy.erasure import erase
from reidloop_services.privacy.orphans import referenced_keys
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.sites.schemas import NewDomainOptions
from reidloop_services.sites.tables import EvaluationSet, StoredDiagnosis
from reidloop_services.updates.promotion import promote
from reidloop_services.updates.stages import evaluate
from reidloop_services.updates.submit import create_domain
from tests.support.deployment import stored_keys
from tests.support.files import zipped
from tests.support.jobs import run, work
from tests.support.learning import (
    TINY_OPTIONS,
    add_mirrored_child,
    add_version,
    footage,
    go_live,
    start,
    start_update,
)
from tests.support.modes import both_modes, embedded_only

VISITORS = GeneratedSite(7)


@pytest.fixture
def searcher(context):
    add_version(context)
    put_gallery(context, "g", GalleryOptions())
    return Searcher(ModelServer(context))


def add(searcher, *people):
    enrol(searcher.models, "g", [Entry(Photo("", VISITORS.photo(one)), str(one)) for one in people])


def search(searcher, person, false_match_rate=None):
    rates = Rates.asked(false_match_rate, None)
    return searcher.search("g", [Photo("", VISITORS.photo(person))], 100, Filters(), rates=rates)


def finds_exactly(searcher, version, *people):
    results = [search(searcher, person) for person in people]
    found = [(one.model_version, one.matches[0].person_id, round(one.matches[0].score, 2)) for one in results]
    return found == [(version, str(person), 1) for person in people]


def makers(context):
    return {one.version: (one.items, one.retained) for one in get_gallery(context, "g").versions}


def stored_vectors(context):
    with context.db.read() as session:
        return set(
            session.execute(select(GalleryVector.item_id, GalleryVector.version, GalleryVector.vector))
        )


@both_modes
def test_items_of_every_version_are_found_on_any_branch_and_keep_their_vectors(context, searcher):
    add(searcher, 1)
    for version, parent in ((2, 1), (3, 2), (4, 1)):
        add_mirrored_child(context, version, parent)
        work(context, promote(context, version))
        add(searcher, version)
    originals = stored_vectors(context)
    assert finds_exactly(searcher, 4, 1, 2, 3, 4)
    assert makers(context) == {1: (1, {"a": 90}), 2: (1, {"a": 45}), 3: (1, {"a": 22.5}), 4: (1, {})}
    for version in (3, 1):
        work(context, promote(context, version))
        assert finds_exactly(searcher, version, 1, 2, 3, 4)
    assert stored_vectors(context) == originals


def test_a_gallery_stays_behind_where_no_map_leads_and_kept_images_need_none(context, searcher):
    add(searcher, 1)
    put_gallery(context, "g", GalleryOptions(keep_images=True))
    add(searcher, 2)
    add_version(context, 2)
    work(context, promote(context, 2))
    assert finds_exactly(searcher, 1, 1, 2)

    add_mirrored_child(context, 3)
    work(context, promote(context, 3))
    assert finds_exactly(searcher, 3, 1, 2)
    assert makers(context) == {1: (1, {"a": 90}), 3: (1, {})}


def test_of_two_vectors_the_one_with_fewer_maps_to_go_is_used(context, searcher):
    put_gallery(context, "g", GalleryOptions(keep_images=True))
    add(searcher, 1)
    for version, parent in ((2, 1), (3, 1)):
        add_mirrored_child(context, version, parent)
    work(context, promote(context, 2))
    put_gallery(context, "g", GalleryOptions(keep_images=False))
    work(context, promote(context, 3))
    assert makers(context) == {1: (1, {"a": 90})}
    assert finds_exactly(searcher, 3, 1)


@both_modes
def test_the_counts_of_makers_follow_enrolment_switches_and_erasure(context, searcher):
    add(searcher, 1, 2)
    put_gallery(context, "g", GalleryOptions(keep_images=True))
    add(searcher, 3, 4, 5)
    for version in (2, 3):  # The second switch deletes the crops' vectors of version 1.
        add_mirrored_child(context, version, version - 1)
        work(context, promote(context, version))
    for person in ("1", "3"):
        work(context, erase(context, ErasureRequest(gallery="g", person_id=person)))
    assert makers(context) == {1: (1, {"a": 81}), 3: (2, {})}
    with context.db.read() as session:
        assert find_gallery(session, "g").tally == {"1": 1, "2 3": 2}


def test_a_large_gallery_has_its_mapped_index_at_the_switch(context, searcher, monkeypatch):
    monkeypatch.setattr(building, "TURN_SECONDS", 0)
    monkeypatch.setattr(building, "SEGMENT_ITEMS", 6)
    add(searcher, *range(12))
    add_mirrored_child(context, 2)
    context = replace(context, settings=context.settings.model_copy(update={"exact_search_items": 4}))
    assert work(context, promote(context, 2)).stages[0].attempt == 2, "it lets erasures pass"
    with context.db.read() as session:
        assert session.execute(select(StoredSegment.version, StoredSegment.item_count)).all() == [(2, 6)] * 2
    assert finds_exactly(searcher, 2, 0, 11)


@pytest.mark.slow
@embedded_only
def test_an_update_to_another_vector_size_is_mapped_gated_and_calibrated(context, searcher):
    add(searcher, *range(4))
    limits = {"gate_min_gain": -100, "gate_max_mapping_loss": -100}  # no map can gain so much
    context = replace(context, settings=context.settings.model_copy(update=limits))
    resnet = ["network.backbone=timm/resnet18.a1_in1k", "network.transformer_blocks=12"]
    options = NewDomainOptions(name="a", fresh=True, recipe="quick", set=[*TINY_OPTIONS["set"], *resnet])
    job = create_domain(context, options, iter([zipped(footage("a", range(40)))])).job
    result = work(context, job).result
    (reason,) = [check["reason"] for check in result["gate"]["checks"] if not check["passed"]]
    model = get_model(context, 2)
    scores = model.mapping["a"]
    assert reason.startswith(
        f"A gallery without images goes from {scores.old:.1f} to {scores.forward:.1f} mAP"
    )
    assert (scores.old, scores.new) == pytest.approx(
        (get_model(context, 1).metrics["a"].map, model.metrics["a"].map), abs=0.01
    )

    work(context, promote(context, 2))
    add(searcher, 4)
    strict, lenient = search(searcher, 4, false_match_rate=0.001), search(searcher, 4, false_match_rate=0.07)
    assert (len(strict.matches), strict.threshold, strict.false_match_rate) == (5, model.threshold, 0.001)
    assert (lenient.false_match_rate, lenient.threshold < strict.threshold) == (0.05, True)
    with pytest.raises(InvalidError, match="calibrated down to"):
        search(searcher, 4, false_match_rate=1e-6)
    work(context, promote(context, 1))
    assert len(search(searcher, 4).matches) == 5
    empty_trash(context)
    assert stored_keys(context) == referenced_keys(context)


def test_a_version_with_no_threshold_goes_on_matching_and_says_that_it_estimates(context, searcher):
    add(searcher, 1)
    with context.db.write() as session:
        session.execute(update(Version).values(threshold=None))
    for result in (search(searcher, 1), search(searcher, 1, false_match_rate=0.01)):
        assert (result.calibrated, result.matches[0].is_match) == (False, True)
        assert "no evaluation set" in result.note


@embedded_only
def test_a_version_with_no_evaluation_set_borrows_the_thresholds_of_its_parent(context, searcher):
    publish = work(context, start(context, "a"), until="publish")
    with context.db.write() as session:
        session.execute(delete(EvaluationSet))
    run(publish)
    parent, child = get_model(context, 1), get_model(context, 2)
    assert (child.threshold, child.is_provisional, parent.is_provisional) == (parent.threshold, True, False)


@embedded_only
def test_a_parents_kept_vectors_measure_the_maps_alike_and_go_with_an_erasure(context, monkeypatch):
    def kept():
        with context.db.read() as session:
            return set(
                session.scalars(select(StoredDiagnosis.job_id).where(StoredDiagnosis.vectors.is_not(None)))
            )

    def embedded_again(parent, images, runtime):
        again.append(vectors := embed_set(parent, images, runtime))
        return vectors

    again = []
    go_live(context, first := start(context, "a"))
    with context.db.read() as session:
        stored = session.scalars(select(StoredDiagnosis.vectors)).one()
    monkeypatch.setattr(evaluate, "embed_set", embedded_again)
    work(context, start(context, "b", promote=False))
    assert not again
    with context.db.write() as session:
        session.execute(update(StoredDiagnosis).filter_by(job_id=first.id).values(vectors=None))
        tested = [(one.domain.name, one.people[0]) for one in session.scalars(select(EvaluationSet))]

    work(context, last := start_update(context, "b"), until="condense")
    assert stored in [one.tobytes() for one in again]
    assert kept() == {last.id}  # The held version is no longer the latest.
    cancel_job(context, last.id)
    for site, person in tested:
        erase(context, ErasureRequest(domain=site, person_id=person))
    assert not kept()
