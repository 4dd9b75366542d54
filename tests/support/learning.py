"""Tiny sites, learned in the test's own process."""

from functools import cache

import numpy as np
import torch
from sqlalchemy import select

from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import named_recipe
from reidloop_engine.search.maps import MapPair, VectorMap
from reidloop_services.core.db.base import new_id
from reidloop_services.models.recipes import dump_recipe, override
from reidloop_services.models.serving import load_version
from reidloop_services.models.tables import Version
from reidloop_services.sites.schemas import UpdateOptions
from reidloop_services.sites.tables import MemoryItem
from reidloop_services.updates.promotion import promote
from reidloop_services.updates.submit import update_domain
from tests.support.deployment import TINY
from tests.support.files import zipped
from tests.support.graphs import stock_graph
from tests.support.jobs import accept, add_finished_job, work

TINY_OPTIONS = {"recipe": "quick", "set": [f"{field}={value}" for field, value in TINY.items()]}
RECIPE = override(named_recipe("quick"), TINY_OPTIONS["set"])


_photo = cache(GeneratedSite.photo)


def footage(name, people=range(12)):
    """In the folders layout, with ids that a search for bytes finds nowhere else."""
    site = GeneratedSite(sum(name.encode()))
    return {
        f"{name}-person-{person:02d}/camera-{camera}/{shot}.jpg": _photo(site, person, camera, shot)
        for person in people
        for camera in range(2)
        for shot in range(2)
    }


def photos_of(files, person_id):
    return [content for path, content in files.items() if path.startswith(f"{person_id}/")]


def start(context, name, files=None, **options):
    return accept(context, name, files or footage(name), **TINY_OPTIONS, **options)


def start_update(context, name, files=None):
    return update_domain(context, name, UpdateOptions(**TINY_OPTIONS), iter([zipped(files)] if files else []))


def go_live(context, job):
    """Whatever the gate says of so little training."""
    result = work(context, job).result
    if not result["promoted"]:
        work(context, promote(context, result["model_version"]))
    return result["model_version"]


def memory_images(context):
    """By person, over all memories."""
    by_person = {}
    with context.db.read() as session:
        for item in session.scalars(select(MemoryItem).order_by(MemoryItem.id)):
            by_person.setdefault(item.person_id, []).append(context.store.get(item.key))
    return by_person


@cache
def _untrained_weights():
    return Embedder.from_pretrained(RECIPE.network, Pretrained()).to_bytes()


def add_mirrored_child(context, number, parent=1):
    """Its vectors are its parent's with some signs turned, so that only the map makes them agree."""
    embedder = load_version(context, parent)
    signs = np.random.default_rng(number).choice(np.float32([-1, 1]), embedder.dimension)
    embedder.neck.weight.data *= torch.from_numpy(signs)
    mirror = VectorMap(np.diag(signs), np.zeros_like(signs))
    add_version(
        context,
        number,
        embedder.to_bytes(),
        parent=parent,
        maps_key=context.store.put_bytes(f"models/{new_id()}", MapPair(mirror, mirror).to_bytes()),
        mapping={"a": {"old": 80, "new": 50, "forward": 45, "backward": 40}},
    )


def add_version(context, number=1, weights=None, **more):
    """A version that learned nothing, for tests that only need vectors. The first is live. Gives its key."""
    stock_graph(context)
    key = context.store.put_bytes(f"models/{new_id()}.safetensors", weights or _untrained_weights())
    with context.db.write() as session:
        job = add_finished_job(session)
        gate = {"passed": True, "checks": []}
        fields = {
            "fresh": True,
            "recipe": dump_recipe(RECIPE),
            "weights_key": key,
            "threshold": 0.99,
            "gate": gate,
        }
        session.add(Version(version=number, job_id=job.id, live=number == 1, **fields, **more))
    return key
