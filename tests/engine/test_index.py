from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import safetensors.numpy

from reidloop_engine.errors import DataError
from reidloop_engine.search import FlatIndex
from reidloop_engine.search.flat import Filter, encode_labels
from reidloop_engine.search.index import OPEN_ROWS, ExactBlock, GalleryIndex, Segment, Sketch
from reidloop_engine.search.ranking import k_reciprocal

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
COUNT, WIDTH = 6000, 62  # no multiple of the sketch's pieces
IDS = 2 * np.arange(1, COUNT + 1)
ITEMS = [
    (
        f"p{row // 3}",
        "rare" if row % 100 == 0 else f"c{row % 2}",
        NOON + timedelta(seconds=row) if row else None,
    )
    for row in range(COUNT)
]


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


@pytest.fixture(scope="module")
def vectors():
    """Of uneven length, as mapped ones are."""
    random = np.random.default_rng(0)
    people = random.normal(size=(COUNT // 3, WIDTH)).repeat(3, axis=0)
    return unit(people + random.normal(size=people.shape)) * random.uniform(0.7, 1, (COUNT, 1)).astype("f")


def block(vectors, rows):
    return ExactBlock(IDS[rows], encode_labels(ITEMS[rows]), vectors[rows].copy())


@pytest.fixture
def index(vectors):
    """A stored segment that took the place of exact items, and exact ones after it."""
    index = GalleryIndex()
    for start in range(0, COUNT, 700):
        index.append(block(vectors, slice(start, start + 700)))
    assert 1 < len(index.blocks) < COUNT / 700
    assert max(map(len, index.blocks)) <= OPEN_ROWS
    index.replace(0, IDS[4999], Segment.from_bytes(Segment.compress(block(vectors, slice(5000))).to_bytes()))
    assert sum(map(len, index.blocks)) == COUNT
    return index


@pytest.mark.parametrize(
    ("wanted", "rows"),
    [
        (Filter(), slice(None)),
        (Filter(camera="c1"), slice(1, None, 2)),
        (Filter(camera="rare"), slice(None, None, 100)),
        (Filter(person_id="p7"), slice(21, 24)),
        (Filter(captured_before=NOON + timedelta(seconds=5)), slice(1, 5)),
        (Filter(camera="c1", captured_after=datetime.fromisoformat("2026-03-01T12:10")), slice(601, None, 2)),
        (Filter(person_id=["p8", "p7", "nobody"]), slice(21, 27)),
        (Filter(camera="none"), slice(0)),
    ],
)
def test_an_index_finds_what_an_exact_search_finds(index, vectors, wanted, rows):
    shared = total = 0
    for query in unit(np.random.default_rng(1).normal(size=(30, WIDTH))):
        exact, hits = (
            dict(FlatIndex(IDS, vectors).search(query, 10, IDS[rows])),
            index.search(query, 10, wanted),
        )
        assert len(set(hits.ids)) == len(exact)
        assert np.isin(hits.ids, IDS[rows]).all()
        np.testing.assert_allclose(hits.scores, vectors[hits.ids // 2 - 1] @ query, atol=0.005)
        shared, total = shared + len(exact.keys() & set(hits.ids)), total + len(exact)
    assert shared >= 0.97 * total


def test_removed_items_take_no_place_and_leave_no_byte(index, vectors):
    segment, query = index.blocks[0], unit(vectors[40])
    theirs = [segment.codes[40].tobytes(), segment.labels[0, 40].tobytes(), segment.labels[2, 40].tobytes()]
    assert all(part in segment.to_bytes() for part in theirs)
    neighbour = segment.sketch.index.reconstruct(42)
    index.remove(IDS[39:42])
    assert not any(part in segment.to_bytes() for part in theirs)
    np.testing.assert_array_equal(segment.sketch.index.reconstruct(40), segment.sketch.index.reconstruct(41))
    np.testing.assert_array_equal(segment.sketch.index.reconstruct(42), neighbour)

    gone = index.search(query, 1000, Filter()).ids
    index.remove(gone)
    left = index.search(query, 1000, Filter()).ids
    assert len(set(left) - set(gone) - set(IDS[39:42])) == 1000
    assert len(Segment.from_bytes(segment.to_bytes())) == len(segment) < 5000


def test_the_last_row_of_a_long_sketch_can_be_wiped(vectors):
    """faiss refuses rows past 512 times its number of pieces, which a full segment of DINOv2's has."""
    sketch = Sketch.of(vectors[:, :8].copy())
    last, kept = COUNT - 1, sketch.index.reconstruct(COUNT - 2)
    assert not np.array_equal(sketch.index.reconstruct(0), sketch.index.reconstruct(last))
    sketch.wipe(np.array([0, last]))
    np.testing.assert_array_equal(sketch.index.reconstruct(0), sketch.index.reconstruct(last))
    np.testing.assert_array_equal(sketch.index.reconstruct(COUNT - 2), kept)


def test_a_search_for_people_goes_past_one_who_fills_the_top(vectors):
    people = ["crowding"] * 500 + [None, None, "other"]
    near = np.concatenate([np.repeat(vectors[:1], 500, axis=0), vectors[3:6]])
    index = GalleryIndex()
    index.append(ExactBlock(IDS[:503], encode_labels((person, None, None) for person in people), near))
    hits = index.search(vectors[0], 5, Filter(), people=5)
    assert sorted(hits.ids[hits.first_of_each_person()]) == [IDS[0], *IDS[500:503]]


def test_near_copies_that_the_sketch_cannot_tell_apart_are_all_scored(vectors):
    copies = vectors.copy()
    copies[:900] = unit(unit(vectors[0]) + np.random.default_rng(2).normal(0, 0.03, (900, WIDTH)))
    index = GalleryIndex()
    index.replace(0, IDS[-1], Segment.compress(block(copies, slice(None))))
    exact = dict(FlatIndex(IDS, copies).search(copies[1], 10))
    assert len(exact.keys() & set(index.search(copies[1], 10, Filter()).ids)) >= 9


def test_a_newer_format_is_refused():
    with pytest.raises(DataError, match="format 3"):
        Segment.from_bytes(safetensors.numpy.save({"format": np.array([3])}))


def test_re_ranking_prefers_mutual_neighbours_to_a_nearer_stranger_with_a_crowd_of_its_own():
    def at(*degrees):
        return np.array([[np.cos(angle), np.sin(angle)] for angle in np.radians(degrees)], np.float32)

    query, candidates = at(0)[0], at(-20, -21, -22, -23, -24, -25, 22, 30, 38)
    assert np.argmax(candidates @ query) == 0
    scores = k_reciprocal(query, candidates, k1=4, k2=1, own_share=0.3)
    assert np.argsort(-scores)[:2].tolist() == [6, 7]
    assert np.isfinite(k_reciprocal(query, np.repeat(query[None], 40, axis=0))).all()
    assert k_reciprocal(query, candidates[:1]).shape == (1,)
