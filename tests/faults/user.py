"""The installation's user, who keeps a record of all that the service has acknowledged."""

import itertools
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import httpx

from reidloop_engine.data.generated import GeneratedSite
from tests.support.deployment import KEY, TINY
from tests.support.files import zipped
from tests.support.servers import wait_for
from tests.support.video import Scene

KEPT, BRIEF = "kept", "brief"  # galleries: one keeps its crops, and the other's items expire
BRIEF_SECONDS = 20
PACE_SECONDS = 1
RECIPE = TINY | {"train.steps": 2, "style.batch_size": 2, "replay.people_per_batch": 2}


class Item(NamedTuple):
    gallery: str
    person_id: str
    sent_at: float


@dataclass
class Record:
    jobs: set = field(default_factory=set)
    retries: Counter = field(default_factory=Counter)  # by job
    abandoned: set = field(default_factory=set)  # jobs that are not to be retried
    items: dict = field(default_factory=dict)  # by id
    photos: dict = field(default_factory=dict)  # by person
    sites: dict = field(default_factory=dict)  # their people, by name
    imports: dict = field(default_factory=dict)  # their people, by job
    erased: frozenset = frozenset()


class User:
    def __init__(self, urls, complain):
        self.urls, self.record, self.replies = urls, Record(), Counter()
        self._complain, self._numbers = complain, itertools.count()
        self.http = httpx.Client(headers={"Authorization": f"Bearer {KEY}"}, timeout=120)

    def send(self, url, method, path, **request):
        """None if the connection broke."""
        try:
            response = self.http.request(method, url + path, **request)
        except httpx.TransportError:
            self.replies["none"] += 1
            return None
        self.replies[response.status_code] += 1
        is_problem = response.headers.get("content-type") == "application/problem+json"
        if response.status_code == 500 or (response.is_error and not is_problem):
            self._complain(f"{method} {path} gave {response.status_code}: {response.text[:200]}")
        return response

    def insist(self, method, path, **request):
        """With any API, until one gives an answer other than 503."""
        urls, headers = itertools.cycle(self.urls), {"Idempotency-Key": uuid.uuid4().hex}

        def answer():
            response = self.send(next(urls), method, path, headers=headers, **request)
            return response is not None and response.status_code != 503 and response

        return wait_for(answer, f"an answer to {method} {path}")

    def start_job(self, method, path, **request):
        response = self.insist(method, path, **request)
        assert response.status_code == 202, response.text
        self.record.jobs.add(job_id := response.json()["job"]["id"])
        return job_id

    def make_galleries(self):
        for name, options in (
            (KEPT, {"keep_images": True}),
            (BRIEF, {"retention_days": BRIEF_SECONDS / 86400}),
        ):
            self.insist("PUT", f"/v1/galleries/{name}", json=options).raise_for_status()

    def upload(self, name, video=False, **options):
        self.record.sites[name], archive = self._footage(people=20, video=video)
        return self._learn(name, options, archive)

    def learn_gallery(self, name):
        """Its people are the gallery's, and are erased from there."""
        self.record.sites[name] = []
        return self._learn(name, {"gallery": KEPT})

    def _learn(self, name, options, archive=None):
        options |= {"name": name, "recipe": "quick", "set": [f"{key}={one}" for key, one in RECIPE.items()]}
        return self.start_job("POST", "/v1/domains", params=options, content=archive)

    def import_items(self):
        people, archive = self._footage(people=16, video=True)  # several batches
        job_id = self.start_job("POST", f"/v1/galleries/{KEPT}/imports", content=archive)
        self.record.imports[job_id] = people

    def erase(self, person_id, **place):
        """False if nothing is stored of the person."""
        response = self.insist("POST", "/v1/erasures", json={"person_id": person_id, **place})
        if response.status_code == 404:
            return False
        self.record.jobs.add(response.raise_for_status().json()["job"]["id"])
        self.record.erased |= {person_id}
        return True

    def cancel(self, job_id):
        return self.insist("POST", f"/v1/jobs/{job_id}/cancel").is_success

    def retry(self, job_id):
        self.record.retries[job_id] += 1
        return self.insist("POST", f"/v1/jobs/{job_id}/retry")

    def enrol(self, url, gallery):
        (person_id, (photo, *_)), sent_at = (
            self._person(next(self._numbers), 0, cameras=1, shots=1),
            time.time(),
        )
        request = {"files": {"images": photo}, "data": {"person_id": person_id}}
        response = self.send(url, "POST", f"/v1/galleries/{gallery}/items", **request)
        if response is not None and response.is_success:
            self.record.items[response.json()["items"][0]["id"]] = Item(gallery, person_id, sent_at)

    def search(self, url, gallery):
        """The ids of all that it finds, or None without a result."""
        erased, request = (
            self.record.erased,
            {"files": {"image": GeneratedSite(0).photo(0)}, "data": {"k": 1000}},
        )
        response = self.send(url, "POST", f"/v1/galleries/{gallery}/search", **request)
        if response is None or response.is_error:
            return None
        matches = response.json()["matches"]
        if shown := erased & {match["person_id"] for match in matches}:
            self._complain(f"a search showed the erased {sorted(shown)}")
        return {match["item_id"] for match in matches}

    @contextmanager
    def steady_traffic(self):
        stopping = threading.Event()

        def run():
            for gallery, act, url in itertools.cycle(
                itertools.product((KEPT, BRIEF), (self.enrol, self.search), self.urls)
            ):
                if stopping.wait(PACE_SECONDS):
                    return
                act(url, gallery)

        with ThreadPoolExecutor(1) as pool:
            traffic = pool.submit(run)
            try:
                yield
            finally:
                stopping.set()
            traffic.result()

    def _person(self, seed, number, cameras=2, shots=2):
        """No id or photo comes twice, so a search of the store for either has one meaning."""
        site, person_id = GeneratedSite(seed), f"person-{seed}-{number:02d}"
        photos = [site.photo(number, camera, shot) for camera in range(cameras) for shot in range(shots)]
        self.record.photos[person_id] = photos
        return person_id, photos

    def _footage(self, people, video):
        """A video comes with its MOT file, so that no detector is needed."""
        seed = next(self._numbers)
        photos = dict(self._person(seed, number) for number in range(people))
        files = {
            f"{person_id}/camera-{place // 2}/{place}.jpg": photo
            for person_id, own in photos.items()
            for place, photo in enumerate(own)
        }
        return [*photos], zipped(files | (Scene(people=2, frames=12).footage("gate") if video else {}))
