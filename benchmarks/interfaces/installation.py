"""A home that has been in use for a while. Its rows are written directly, so it takes no network's pass."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sqlalchemy import insert

from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.listing import Report
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import DEFAULT
from reidloop_engine.search import Vectors, unit_rows
from reidloop_engine.starter.weights import load_starter
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Json, now
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.galleries.tables import VECTOR_TYPE
from reidloop_services.models.recipes import dump_recipe
from reidloop_services.ops.schema import metadata
from reidloop_services.updates.job import UPDATE

GALLERY, GALLERY_ID = "visitors", "visitors-id"
START, PACE = datetime(2026, 1, 1, tzinfo=UTC), timedelta(seconds=10)  # from one item to the next
SIGHTINGS, PER_CROP, TEST_PEOPLE = 10, 10, 700
ITEMS_AT_ONCE = 10_000

Rows = Iterator[tuple[str, list[Json]]]  # by table


class Size(NamedTuple):
    items: int  # in the gallery, and as many entries in the audit log
    cameras: int
    jobs: int
    versions: int
    sites: int
    enrolled_vectors: int
    embedded_images: int
    uploaded_images: int
    frame: tuple[int, int]

    @property
    def last_hour(self) -> datetime:
        return START + self.items * PACE - timedelta(hours=1)


SIZES = {
    "small": Size(1000, 3, 10, 2, 1, 100, 8, 100, (640, 360)),
    "large": Size(300_000, 50, 10_000, 50, 20, 10_000, 100, 10_000, (3840, 2160)),
}


def camera_name(number: int) -> str:
    return f"camera-{number}"


def vectors_of(people: range) -> Vectors:
    """Each person's sightings in a run."""
    random = np.random.default_rng(people.start)
    centres = random.standard_normal((len(people), 384), np.float32).repeat(SIGHTINGS, axis=0)
    return unit_rows(centres + random.standard_normal(centres.shape, np.float32))


def fill(home: Path, size: Size) -> None:
    context = Context.open(Settings.model_construct(home=home), send=lambda queue, stage_id: None)
    migrate(context.db)
    context.store.prepare()
    weights_key = context.store.put_bytes("models/1.safetensors", load_starter(Pretrained()).to_bytes())
    crop, root = GeneratedSite(0).photo(0), home / "objects"
    with context.db.write() as session:
        for part in (_history(size, weights_key), _gallery(size), _audit_log(size)):
            for table, rows in part:
                session.execute(insert(metadata.tables[table]), rows)
    for key in filter(None, map(_image_key, range(1, size.items + 1))):  # the store would sync each
        (root / key).parent.mkdir(parents=True, exist_ok=True)
        (root / key).write_bytes(crop)
    context.db.forget_deleted_rows()
    context.db.engine.dispose()


def _history(size: Size, weights_key: str) -> Rows:
    """Every version is the starter, with made-up scores on every site. The last is live."""
    sites, versions, jobs = (range(1, count + 1) for count in (size.sites, size.versions, size.jobs))
    at, recipe, random = now() - timedelta(days=30), dump_recipe(DEFAULT), np.random.default_rng(0)
    of_site = {site: {"domain_id": f"site{site}", "upload_id": f"upload{site}"} for site in sites}
    ended = {"state": "succeeded", "finished_at": at}
    named = {site: f"site-{site}" for site in sites}
    yield (
        "domains",
        [{"id": f"site{n}", "number": n, "name": named[n], "keep_evaluation_set": True} for n in sites],
    )
    purged = {"report": asdict(Report("folders")), "retained_until": at, "purged_at": at}
    yield "uploads", [{"id": f"upload{n}", "domain_id": f"site{n}", **purged} for n in sites]
    tested = {"keep": True, "people": [*map(str, range(TEST_PEOPLE))], "images": 0, "single_camera": False}
    yield "evaluation_sets", [{"id": f"set{n}", **of_site[n], **tested} for n in sites]

    def job(number: int) -> Json:
        site = 1 + number % size.sites
        request = {"domain": named[site], "recipe": recipe, "recipe_chosen": False, "train": True}
        place = {"id": f"job{number}", "number": number, "turn": number}
        return {**place, "kind": UPDATE.name, "request": request, **of_site[site], **ended}

    yield "jobs", [*map(job, jobs)]
    done = {"attempt": 1, "progress": 1, "started_at": at, **ended}
    stages = [
        {"position": position, "name": step.name, "queue": step.queue, **done}
        for position, step in enumerate(UPDATE.steps)
    ]
    yield "stages", [{"job_id": f"job{n}", **stage} for n in jobs for stage in stages]
    made = {"recipe": recipe, "weights_key": weights_key, "threshold": 0.5, "went_live_at": at}
    made |= {"fresh": False, "gate": {"passed": True, "checks": []}}
    lineage = [{"version": n, "parent": n - 1 or None, "live": n == size.versions} for n in versions]
    yield "versions", [{**one, "job_id": f"job{one['version']}", **made} for one in lineage]
    cameras = [*map(camera_name, range(size.cameras))]
    yield "learned_cameras", [{"job_id": f"job{n}", "cameras": cameras} for n in versions]
    pairs = [*product(versions, sites)]
    yield "version_domains", [{"version": n, "position": site, "name": named[site]} for n, site in pairs]
    figures = dict.fromkeys(("map", "rank1", "rank5", "rank10", "minp"), 60.0) | {"threshold": 0.5}
    yield "scores", [{"version": n, "evaluation_set_id": f"set{site}", **figures} for n, site in pairs]

    def diagnosis(version: int, site: int) -> Json:
        people = [(4, score) for score in random.uniform(20, 100, TEST_PEOPLE).tolist()]
        own = {"evaluation_set_id": f"set{site}", "job_id": f"job{version}"}
        return {**own, "people": people, "cameras": [], "worst": []}

    yield "diagnoses", [diagnosis(*pair) for pair in pairs]


def _image_key(item: int) -> str | None:
    return None if item % PER_CROP else f"{keys.gallery(GALLERY_ID)}images/{item}"


def _gallery(size: Size) -> Rows:
    """Tracks with times and no person ids, as a recorder gives them, which are already grouped."""
    own, random = {"gallery_id": GALLERY_ID}, np.random.default_rng(0)
    options = {"keep_images": True, "group_people": True, "version": size.versions}
    counts = {"last_item_id": size.items, "item_count": size.items, "tally": {size.versions: size.items}}
    yield "galleries", [{"id": GALLERY_ID, "number": 1, "name": GALLERY, **options, **counts}]
    yield "grouping_passes", [{**own, "after_item_id": size.items, "last_item_id": size.items}]
    for before in range(0, size.items, ITEMS_AT_ONCE):
        ids = range(before + 1, min(before + ITEMS_AT_ONCE, size.items) + 1)
        people = range(1 + before // SIGHTINGS, 1 + ids[-1] // SIGHTINGS)
        cameras = random.integers(size.cameras, size=len(ids)).tolist()
        items, vectors, sightings = [], [], []
        for id, camera, vector in zip(ids, cameras, vectors_of(people).astype(VECTOR_TYPE), strict=True):
            first, last, person = START + id * PACE, START + (id + 0.5) * PACE, 1 + (id - 1) // SIGHTINGS
            labels = {"camera": camera_name(camera), "track_id": str(id), "image_key": _image_key(id)}
            times = {"captured_at": first, "captured_until": last, "created_at": last}
            items.append({"id": id, **own, **labels, **times})
            made = {"item_id": id, "version": size.versions}
            vectors.append({**made, "vector": vector.tobytes()})
            sightings.append({**made, **own, "person": person, "seen_at": first, "seen_until": last})
        yield "gallery_items", items
        yield "gallery_vectors", vectors
        yield "people", [{"id": person, **own, "last_item_id": person * SIGHTINGS} for person in people]
        yield "sightings", sightings


def _audit_log(size: Size) -> Rows:
    """Searches, one a second until now, and an erasure in every 10,000."""
    moment, who = now(), {"key_name": "camera", "role": "admin", "outcome": "ok", "gallery": GALLERY}
    entries = [
        {
            "at": moment - timedelta(seconds=age),
            "action": "search" if age % 10_000 else "erase",
            "seconds": 0.01,
        }
        | who
        for age in reversed(range(size.items))
    ]
    yield "audit_entries", entries
