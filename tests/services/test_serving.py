"""Batching, and loading versions ahead."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from reidloop_engine.errors import ImageError, WeightsError
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Artifact
from reidloop_services.models.schemas import Photo
from reidloop_services.models.service import find_version
from reidloop_services.models.serving import Batcher, LoadedNetworks, ModelServer
from reidloop_services.models.tables import Version
from reidloop_services.updates.promotion import promote, weights_needed_next
from tests.support.files import picture
from tests.support.jobs import accept, claim, work
from tests.support.learning import add_version
from tests.support.modes import both_modes


class Held:
    """Gives each image back as its vector, and stays in its first pass until it is let go."""

    def __init__(self, passes):
        self.passes, self.entered, self.go = passes, threading.Event(), threading.Event()

    def __call__(self, images):
        self.passes.append(images.tolist())
        self.entered.set()
        assert self.go.wait(30)
        if 13 in images:
            raise MemoryError
        return images


def test_waiting_requests_share_a_pass_and_go_before_the_next_slice():
    passes, batcher = [], Batcher(images_per_pass=4)
    network, other = Held(passes), Held(passes)
    other.go.set()

    def submit(images, to=network, is_slice=False):
        return images, batcher.submit(to, np.array(images), is_slice=is_slice)

    sent = [submit([90, 91], is_slice=True)]
    assert network.entered.wait(30)
    sent += [submit([92, 93], is_slice=True), submit([94], is_slice=True)]
    sent += [submit([1]), submit([2, 3]), submit([50], to=other), submit([4]), submit([5, 6])]
    network.go.set()
    assert all(vectors.result(30).tolist() == images for images, vectors in sent)
    assert passes == [[90, 91], [1, 2, 3, 4], [50], [92, 93], [5, 6], [94]]

    with pytest.raises(MemoryError):
        submit([13])[1].result(30)
    assert submit([7])[1].result(30).tolist() == [7]


def test_a_load_holds_up_only_its_own_version_and_happens_once():
    reads, reading, go = [], threading.Event(), threading.Event()

    def read(key):
        reads.append(key)
        if key == "slow":
            reading.set()
            assert go.wait(30)
        if key == "damaged":
            raise WeightsError(key)
        return f"network {key}"

    networks = LoadedNetworks(read, recent=2)
    with ThreadPoolExecutor() as pool:
        ahead = pool.submit(networks.keep_ready, ["slow", "damaged", "next"])
        assert reading.wait(30)
        waiting = pool.submit(networks.get, "slow")
        assert networks.get("a") == "network a"
        go.set()
        assert (waiting.result(), ahead.result()) == ("network slow", None)
    networks.keep_ready(["damaged", "next"])
    with pytest.raises(WeightsError):
        networks.get("damaged")
    for key in ("b", "c", "next", "c", "a"):
        networks.get(key)
    assert reads == ["slow", "a", "damaged", "next", "damaged", "b", "c", "a"]


@both_modes
def test_whatever_may_go_live_is_needed_next(context):
    def needed():
        with context.db.read() as session:
            return {numbers.get(key, key) for key in weights_needed_next(session)}

    assert needed() == set()
    numbers = {add_version(context, number): number for number in range(1, 6)}
    assert needed() == {1, 5}
    with context.db.write() as session:
        session.get_one(Version, 3).parent = 2
    promotion = promote(context, 3)
    assert needed() == {1, 3, 5}
    work(context, promotion)
    assert needed() == {2, 3, 5}

    attempt = Attempt(context, claim(context, accept(context, "site"), "ingest"))
    with attempt.write() as (session, _):
        session.add(Artifact(job_id=attempt.job.id, name="weights", stage="train", key="models/candidate"))
    assert "models/candidate" in needed()


def test_concurrent_requests_get_their_own_vectors_and_their_own_errors(context):
    add_version(context)
    models, photos = ModelServer(context), [Photo(f"{seed}.jpg", picture(seed)) for seed in range(40)]
    with context.db.read() as session:
        version = find_version(session, 1)
    alone = np.concatenate([models.embed(version, [photo]) for photo in photos])
    with ThreadPoolExecutor(12) as pool:
        large = pool.submit(models.embed, version, photos)
        spoiled = pool.submit(models.embed, version, [*photos[:36], Photo("bad.jpg", b"text")])
        small = list(pool.map(lambda photo: models.embed(version, [photo]), photos))
    np.testing.assert_allclose(large.result(), alone, atol=1e-5)
    np.testing.assert_allclose(np.concatenate(small), alone, atol=1e-5)
    with pytest.raises(ImageError, match=r"Image 37 \(bad.jpg\)"):
        spoiled.result()
