"""What the learning stages read, and how long they will take over it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from sqlalchemy import select

from reidloop_engine.cost import Workload, estimate_stages, time_machine
from reidloop_engine.data.image_set import ImageSet, read_pack
from reidloop_engine.errors import EngineError
from reidloop_engine.linking.site import Links
from reidloop_engine.memory.building import Difficulty
from reidloop_engine.memory.memory import MemoryImage
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.steps import Update
from reidloop_engine.style.network import StyleModel
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.models.service import lineage_head
from reidloop_services.sites.links import sure_answers
from reidloop_services.sites.tables import EvaluationSet, Memory, MemoryItem
from reidloop_services.updates.job import UPDATE, Plan
from reidloop_services.updates.joint import borrowed_by, companions_of


def recipe_of(attempt: Attempt) -> Recipe:
    return UPDATE.request_of(attempt.job).recipe


def domain_id_of(attempt: Attempt) -> str:
    assert attempt.job.domain_id, "deleting a domain cancels its jobs"
    return attempt.job.domain_id


def stored_style(attempt: Attempt, key: str | None) -> StyleModel | None:
    return StyleModel.from_bytes(attempt.store.get(key)) if key else None


@contextmanager
def open_update(attempt: Attempt, plan: Plan | None = None) -> Iterator[Update]:
    """The engine's view of this job. Until it has a plan, it knows no earlier site."""
    replayed = plan.domains if plan else []
    with attempt.db.read() as session:
        found = session.scalars(select(Memory).where(Memory.id.in_(dict(replayed).values())))
        rows = {memory.id: memory for memory in found}
        answers = sure_answers(session, attempt.job.upload_id)
        companions = companions_of(session, attempt.job)
    past = {name: StoredSite(attempt, rows[memory_id]) for name, memory_id in replayed if memory_id in rows}
    request, pretrained = UPDATE.request_of(attempt.job), Pretrained(attempt.settings.pretrained_dir)
    links = Links.from_bytes(attempt.store.get(key)) if (key := attempt.artifacts.get("links")) else None
    with ExitStack() as files:

        def opened(key: str) -> ImageSet:
            return read_pack(files.enter_context(attempt.store.open(key)))

        images = opened(attempt.artifacts["train"])
        together = {one.name: opened(one.training_images) for one in companions}
        yield Update(request.domain, images, request.recipe, past, pretrained, answers, links, together)


@dataclass(frozen=True)
class StoredSite:
    attempt: Attempt
    row: Memory

    @property
    def memory(self) -> list[MemoryImage]:
        with self.attempt.db.read() as session:
            own = select(MemoryItem).where(MemoryItem.memory_id == self.row.id)
            items = session.scalars(own.order_by(MemoryItem.id)).all()
        with ThreadPoolExecutor(8) as pool:
            images = pool.map(self.attempt.store.get, [item.key for item in items])
            return [MemoryImage(item.person_id, png) for item, png in zip(items, images, strict=True)]

    @property
    def style(self) -> StyleModel | None:
        return stored_style(self.attempt, self.row.style_key)

    @property
    def ceiling(self) -> float | None:
        return self.row.audit["ceiling"] if self.row.audit else None

    @property
    def difficulty(self) -> Difficulty | None:
        return Difficulty(**self.row.difficulty) if self.row.difficulty else None


def forecast_update(attempt: Attempt) -> None:
    """Runs before the first stage on the `gpu` queue, since that machine is the one to time."""
    seconds = {}
    if "train" in attempt.artifacts:  # An upload that is only scored goes by that stage's own pace.
        recipe, workload = recipe_of(attempt), _workload(attempt)
        with suppress(EngineError):  # The stage that the fault belongs to will report it.
            seconds = estimate_stages(recipe, workload, time_machine(recipe))
    with attempt.write() as (_, stage):
        for one in stage.job.stages:
            one.expected_seconds = 0 if one.part else seconds.get(one.name, 0)


def _workload(attempt: Attempt) -> Workload:
    with attempt.db.read() as session:
        live, own = lineage_head(session), {attempt.job.upload_id, *borrowed_by(session, attempt.job)}
        earlier_sites = sum(bool(one.memory_id) for one in live.domains) if live else 0
        kept = select(EvaluationSet.upload_id, EvaluationSet.images).where(EvaluationSet.key.is_not(None))
        sets = session.execute(kept).all()
    with open_update(attempt) as update:
        sites, labels = [update.images, *update.together.values()], update.images.labels
        return Workload(
            images=sum(map(len, sites)),
            people=sum(len(one.by_person) for one in sites),
            tracks=sum(not labels[rows[0]].person_id for rows in update.images.by_track.values()),
            held_out=sum(images for upload_id, images in sets if upload_id in own),
            stored_sets=[images for upload_id, images in sets if upload_id not in own],
            earlier_sites=earlier_sites,
            first=live is None or UPDATE.request_of(attempt.job).fresh,
            sites=len(sites),
        )
