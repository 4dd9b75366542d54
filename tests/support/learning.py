"""Tiny sites, learned in the test's own process."""

from sqlalchemy import select

from reidloop_engine.data.generated import GeneratedSite
from reidloop_services.domains.schemas import UpdateOptions
from reidloop_services.domains.tables import MemoryItem
from reidloop_services.domains.uploads import update_domain
from reidloop_services.models.publishing import promote
from tests.support.deployment import TINY
from tests.support.files import zipped
from tests.support.jobs import accept, work

TINY_OPTIONS = {"recipe": "quick", "set": [f"{field}={value}" for field, value in TINY.items()]}


def footage(name, people=range(12)):
    """In the folders layout, with ids that a search for bytes finds nowhere else."""
    site = GeneratedSite(sum(name.encode()))
    return {
        f"{name}-person-{person:02d}/camera-{camera}/{shot}.jpg": site.photo(person, camera, shot)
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
