"""Stored indexes, and the processes that follow them. The network is left out: a photo is its vector."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
import safetensors.numpy
from sqlalchemy import Engine, delete, event, select, update

from reidloop_engine.search.flat import encode_labels
from reidloop_engine.search.index import Segment
from reidloop_engine.search.ranking import Ranking
from reidloop_services.core.db.base import now
from reidloop_services.core.objects import empty_trash
from reidloop_services.core.paging import Paging
from reidloop_services.galleries.embedding import reembed
from reidloop_services.galleries.enrolment import enrol
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.index import building
from reidloop_services.galleries.index.segments import ItemReader
from reidloop_services.galleries.items import relabel
from reidloop_services.galleries.personal_data import expire_gallery_items
from reidloop_services.galleries.schemas import GalleryOptions, Labels
from reidloop_services.galleries.search import Filters, Searcher
from reidloop_services.galleries.service import find_gallery, get_gallery, put_gallery
from reidloop_services.galleries.tables import GalleryItem, Removal, StoredSegment
from reidloop_services.galleries.versions import Switching
from reidloop_services.jobs.attempt import LeaseLostError
from reidloop_services.jobs.service import list_jobs
from reidloop_services.models.schemas import Photo
from reidloop_services.models.serving import ModelServer
from reidloop_services.ops.job_control import cancel_job
from reidloop_services.privacy.erasure import delete_gallery, erase
from reidloop_services.privacy.inventory import take_inventory
from reidloop_services.privacy.orphans import referenced_keys
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.updates.promotion import SWITCH, promote
from tests.support.deployment import stored_keys
from tests.support.jobs import run, work
from tests.support.learning import add_version
from tests.support.modes import both_modes
from tests.support.respelling import migrate_again
from tests.support.traces import traces

VECTORS = np.random.default_rng(0).normal(size=(100, 32)).astype(np.float32)
VECTORS /= np.linalg.norm(VECTORS, axis=1, keepdims=True)


@pytest.fixture
def context(context, monkeypatch):
    def embed(_, version, photos):
        return np.roll([np.frombuffer(photo.content, np.float32) for photo in photos], version.version - 1, 1)

    monkeypatch.setattr(ModelServer, "embed", embed)
    monkeypatch.setattr(ModelServer, "visible_only", lambda _, photo: photo.content)
    monkeypatch.setattr(building, "SEGMENT_ITEMS", 16)
    add_version(context)
    put_gallery(context, "g", GalleryOptions())
    return replace(context, settings=context.settings.model_copy(update={"exact_search_items": 10}))


@pytest.fixture
def read(monkeypatch):
    """The size of each block that was read from the database."""
    sizes, block = [], ItemReader.block

    def counted(*arguments):
        sizes.append(len(found := block(*arguments)))
        return found

    monkeypatch.setattr(ItemReader, "block", counted)
    return sizes


def add(context, numbers, gallery="g"):
    entries = [
        Entry(Photo("", VECTORS[number].tobytes()), f"p{number}", f"c{number % 4}") for number in numbers
    ]
    return [item.id for item in enrol(ModelServer(context), gallery, entries).items]


def find(searcher, number, k=100, gallery="g", **filters):
    result = searcher.search(gallery, [Photo("", VECTORS[number].tobytes())], k, Filters(**filters))
    return [int(match.person_id[1:]) for match in result.matches]


def start(context):
    return Searcher(ModelServer(context))


def sweep(context):
    """The results of the jobs that it started."""
    building.maintain_indexes(context)
    results = [work(context, job).result for job in list_jobs(context, Paging(), "queued").items]
    empty_trash(context)
    return results


def segments(context):
    with context.db.read() as session:
        return session.scalars(select(StoredSegment).order_by(StoredSegment.last_item_id)).all()


def held(searcher):
    replicas = [one for versions in searcher.indexes.replicas.values() for one in versions.values()]
    return [block for replica in replicas for block in replica.index.blocks]


def code_of(number):
    return np.rint(VECTORS[number] / (np.abs(VECTORS[number]).max() / 127)).astype(np.int8).tobytes()


@both_modes
def test_a_growing_gallery_gets_an_index_that_processes_load_and_follow(context, read):
    running = start(context)
    add(context, range(10))
    assert (find(running, 3)[0], sweep(context)) == (3, [])
    add(context, range(10, 44))
    assert sweep(context) == [{"indexed": 44}]
    assert sweep(context) == []

    read.clear()
    restarted = start(context)
    assert sorted(find(restarted, 20)) == [*range(44)]
    assert read == []
    running.drop_stale_indexes()
    assert [type(block) for block in held(running)] == [Segment] * 3

    read.clear()
    add(context, [50, 51])
    erase(context, ErasureRequest(gallery="g", person_id="p20"))
    for searcher in (running, restarted):
        assert find(searcher, 51)[0] == 51
        assert sorted(find(searcher, 20, camera="c0")) == [n for n in range(0, 44, 4) if n != 20]
    assert read == [2, 2]
    assert sorted(find(start(context), 0)) == sorted(find(running, 0)), "from a segment not yet wiped"

    add(context, range(60, 70))
    sweep(context)
    running.drop_stale_indexes()
    assert [one.item_count for one in segments(context)] == [16, 15, 16], (
        "the last eight are searched exactly"
    )
    assert sorted(find(running, 0)) == [*range(20), *range(21, 44), 50, 51, *range(60, 70)]
    assert get_gallery(context, "g").item_count == 55
    assert stored_keys(context) == referenced_keys(context)


def test_an_index_is_rebuilt_once_its_ids_are_respelt(context):
    add(context, range(32))
    with context.db.write() as session:
        session.execute(update(GalleryItem).filter_by(camera="c1").values(camera="c1\u00a0"))
    sweep(context)
    assert find(start(context), 1, camera="c1") == []
    migrate_again(context)
    assert sorted(find(start(context), 1, camera="c1")) == [*range(1, 32, 4)], "before it is rebuilt"
    assert sweep(context) == [{"indexed": 32}]
    searcher = start(context)
    assert sorted(find(searcher, 1, camera="c1")) == [*range(1, 32, 4)]
    assert [type(block) for block in held(searcher)] == [Segment] * 2
    assert stored_keys(context) == referenced_keys(context)


def test_a_warm_search_asks_the_database_two_things(context, request):
    add(context, range(20))
    searcher, statements = start(context), []
    find(searcher, 0)
    listening = (Engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    event.listen(*listening)
    request.addfinalizer(lambda: event.remove(*listening))
    find(searcher, 1, camera="c1")
    assert sum(statement.startswith("SELECT") for statement in statements) == 2


@both_modes
def test_erasure_and_expiry_reach_the_stored_index(context, monkeypatch):
    ids, searcher = add(context, range(44)), start(context)
    sweep(context)
    find(searcher, 0)
    assert traces(context, code_of(20), code_of(21)) == {code_of(20), code_of(21)}
    work(context, erase(context, ErasureRequest(gallery="g", person_id="p20")))
    assert traces(context, code_of(20), code_of(21)) == {code_of(21)}

    put_gallery(context, "g", GalleryOptions(retention_days=1))
    with context.db.write() as session:
        old = update(GalleryItem).where(GalleryItem.id <= ids[17])
        session.execute(old.values(created_at=now() - timedelta(days=2)))
    expire_gallery_items(context)
    sweep(context)
    assert traces(context, code_of(0), code_of(17)) == {code_of(17)}, "it was rewritten a moment ago"
    monkeypatch.setattr(building, "REWRITE_PAUSE", timedelta())
    sweep(context)
    searcher.drop_stale_indexes()
    assert not traces(context, code_of(17))
    in_memory = b"".join(block.codes.tobytes() for block in held(searcher))
    assert [code_of(number) in in_memory for number in (0, 17, 18, 20)] == [False, False, True, False]

    inventory = {one.kind: one for one in take_inventory(context).items}
    assert (inventory["indexed_vectors"].count, inventory["indexed_vectors"].objects) == (25, 2)
    assert inventory["unclaimed_objects"].count == 0

    work(context, erase(context, ErasureRequest(gallery="g", item_ids=ids[:40])))
    sweep(context)
    searcher.drop_stale_indexes()
    assert find(searcher, 41, k=1) == [41]
    assert not segments(context), "it is small again"
    assert not any(isinstance(block, Segment) for block in held(searcher))


@pytest.mark.parametrize("whole_gallery", [False, True])
def test_an_erasure_that_ends_while_a_segment_is_made_wins(context, monkeypatch, whole_gallery):
    add(context, range(12))
    compress = Segment.compress

    def erase_meanwhile(block):
        request = ErasureRequest(gallery="g", person_id="p3")
        work(context, delete_gallery(context, "g") if whole_gallery else erase(context, request))
        return compress(block)

    monkeypatch.setattr(Segment, "compress", erase_meanwhile)
    if whole_gallery:
        monkeypatch.setattr("reidloop_services.jobs.attempt.PROGRESS_SECONDS", float("inf"))
        with pytest.raises(LeaseLostError):
            sweep(context)
    else:
        assert sweep(context) == [{"indexed": 11}]
    assert traces(context, code_of(3), code_of(4)) == (set() if whole_gallery else {code_of(4)})


def test_a_lost_or_damaged_segment_is_searched_around_and_rebuilt(context, read):
    add(context, range(44))
    sweep(context)
    first, second, third = segments(context)
    content = context.store.get(second.key)
    context.store.put_bytes(second.key, content[:-200] + bytes(200))
    context.store.delete([first.key])

    read.clear()
    searcher = start(context)
    assert sorted(find(searcher, 20)) == [*range(44)]
    assert read == [16, 16]
    context.store.delete([third.key])  # which only the sweeper can notice
    assert sweep(context) == [{"indexed": 44}]
    searcher.drop_stale_indexes()
    assert [type(block) for block in held(searcher)] == [Segment] * 3
    assert sorted(find(searcher, 20)) == [*range(44)]
    assert stored_keys(context) == referenced_keys(context)


def test_search_goes_on_without_the_store_or_the_record_of_a_removal(context, monkeypatch):
    ids = add(context, range(20))
    sweep(context)
    searcher = start(context)
    with monkeypatch.context() as patch:
        patch.setattr(context.store, "get", lambda key: 1 / 0)
        assert find(searcher, 5)[0] == 5
    assert all(one.key for one in segments(context)), "an outage is no damage"

    erase(context, ErasureRequest(gallery="g", person_id="p5"))
    with context.db.write() as session:
        session.execute(delete(Removal))
        session.execute(delete(GalleryItem).where(GalleryItem.id == ids[6]))
    assert sorted(find(searcher, 5, k=18)) == [*range(5), *range(7, 20)]


def test_a_long_build_gives_way_and_a_cancelled_one_is_not_started_again_at_once(context, monkeypatch):
    monkeypatch.setattr(building, "TURN_SECONDS", 0)
    add(context, range(44))
    building.maintain_indexes(context)
    building.maintain_indexes(context)
    (job,) = list_jobs(context, Paging(), None).items[:-1]
    run(work(context, job, until="index"))
    assert len(segments(context)) == 1
    assert sorted(find(start(context), 0)) == [*range(44)]
    cancel_job(context, job.id)
    assert sweep(context) == []


def test_the_incoming_versions_index_is_in_memory_before_the_switch(context, read):
    put_gallery(context, "g", GalleryOptions(keep_images=True))
    add(context, range(30))
    sweep(context)
    searcher = start(context)
    find(searcher, 0)
    add_version(context, 2)
    attempt = work(context, promote(context, 2), until="publish")
    reembed(attempt, 2)

    def is_needed():
        with context.db.read() as session:
            return building.needs_index(session, context.settings, find_gallery(session, "g"), 2)

    assert is_needed()
    with attempt.write() as (_, stage):
        SWITCH.record(stage, Switching(incoming=2))
    building.prepare_index(attempt, segments(context)[0].gallery_id, 2)
    assert not is_needed()
    sweep(context)
    add(context, [40])
    erase(context, ErasureRequest(gallery="g", person_id="p1"))
    searcher.drop_stale_indexes()
    preloaded = held(searcher)
    run(attempt)

    read.clear()
    assert [find(searcher, number)[0] for number in (7, 40)] == [7, 40]
    assert 1 not in find(searcher, 1)
    assert read == [1]
    sweep(context)
    searcher.drop_stale_indexes()
    assert {one.version for one in segments(context)} == {2}
    assert [any(block is one for one in preloaded) for block in held(searcher)] == [True, True, False]


def test_one_gallery_is_searched_while_another_loads(context, monkeypatch):
    put_gallery(context, "quick", GalleryOptions())
    add(context, [0], "quick")
    add(context, range(12))
    sweep(context)
    searcher, loading, go_on, get = start(context), threading.Event(), threading.Event(), context.store.get
    monkeypatch.setattr(context.store, "get", lambda key: (loading.set(), go_on.wait(30), get(key))[2])
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(find, searcher, 3)
        assert loading.wait(30)
        assert (find(searcher, 0, gallery="quick"), slow.done()) == ([0], False)
        go_on.set()
    assert slow.result()[0] == 3


def test_grouping_and_re_ranking_change_the_order_and_not_the_scores(context):
    people = ["ann"] * 60 + [None, None] + [f"p{number // 2}" for number in range(38)]
    entries = [Entry(Photo("", one.tobytes()), person) for one, person in zip(VECTORS, people, strict=True)]
    enrol(ModelServer(context), "g", entries)

    def search(k, **ranking):
        return start(context).search("g", [entries[0].photo], k, Filters(), Ranking(**ranking)).matches

    plain, reranked = search(100), search(100, rerank=True)
    assert [one.item_id for one in reranked] != [one.item_id for one in plain]
    assert [one.rerank_score for one in reranked] == sorted(
        (one.rerank_score for one in reranked), reverse=True
    )
    assert {(one.item_id, one.score, one.is_match) for one in reranked} == {
        (one.item_id, one.score, one.is_match) for one in plain
    }
    assert search(5, rerank=True) == reranked[:5]
    for ranking, order in (({}, plain), ({"rerank": True}, reranked)):
        best = {}
        for match in order:
            best.setdefault(match.person_id or match.item_id, match)
        assert search(8, group_by_person=True, **ranking) == [*best.values()][:8]
        assert len(search(50, group_by_person=True, **ranking)) == 22


@both_modes
def test_indexes_follow_relabelled_items_and_segments_lose_the_old_labels(context, monkeypatch):
    ids, running, compress = add(context, range(40)), start(context), Segment.compress
    assert find(running, 0, camera="moved") == []

    def move(*numbers):
        for number in numbers:
            relabel(
                context, "g", [ids[number]], Labels(person_id=f"q{number}", camera="moved"), lambda *_: None
            )

    def relabelled_while_it_is_built(block):
        if ids[20] in block.ids:
            move(20)
        return compress(block)

    monkeypatch.setattr(Segment, "compress", relabelled_while_it_is_built)
    sweep(context)
    running.drop_stale_indexes()
    move(3, 39)
    assert sum(len(one.to_relabel) for one in segments(context)) >= 2
    for searcher in (running, start(context)):
        assert sorted(find(searcher, 0, camera="moved")) == [3, 20, 39]
        assert (find(searcher, 3, person_id="p3"), find(searcher, 3, person_id="q3")) == ([], [3])

    old = encode_labels([("p3", None, None)])[0].tobytes()
    assert old in context.store.get(segments(context)[0].key)
    monkeypatch.setattr(building, "REWRITE_PAUSE", timedelta())
    sweep(context)
    assert not any(one.to_relabel or old in context.store.get(one.key) for one in segments(context))
    assert sorted(find(start(context), 0, camera="moved")) == [3, 20, 39]


def test_a_segment_of_the_first_format_finds_a_track_that_began_before_the_range(context, monkeypatch):
    def first_format(segment, to_bytes=Segment.to_bytes):
        arrays = safetensors.numpy.load(to_bytes(segment))
        return safetensors.numpy.save(arrays | {"format": np.array([1]), "labels": arrays["labels"][:3]})

    ids, began = add(context, range(12)), now()
    relabel(context, "g", ids[:2], Labels(captured_at=began), lambda *_: None)
    relabel(context, "g", ids[1:2], Labels(captured_until=began + timedelta(hours=1)), lambda *_: None)
    monkeypatch.setattr(Segment, "to_bytes", first_format)
    assert sweep(context) == [{"indexed": 12}]
    restarted = start(context)
    assert find(restarted, 0, captured_after=began + timedelta(minutes=1)) == [1]
    assert find(restarted, 0, captured_after=began) == [0, 1]
    assert [type(block) for block in held(restarted)] == [Segment]
