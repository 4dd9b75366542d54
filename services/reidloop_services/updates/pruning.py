"""Deleting old versions' weights, and the memories that only they replay. Their rows and scores stay."""

from collections.abc import Collection, Iterator, Sequence
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import LARGEST_INTEGER, now
from reidloop_services.core.errors import ConflictError
from reidloop_services.core.objects import discard, empty_trash
from reidloop_services.galleries.tables import Gallery
from reidloop_services.jobs.tables import ACTIVE, Job
from reidloop_services.models.scores import SCORING
from reidloop_services.models.service import current_memory_id, find_version, live_version
from reidloop_services.models.tables import STARTER, Graph, Version, VersionDomain
from reidloop_services.sites.tables import Domain, Memory, MemoryItem, Upload
from reidloop_services.updates.job import UPDATE, Plan
from reidloop_services.updates.promotion import PROMOTION


class PruneRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt `dry_run` must delete nothing

    keep: int = Field(3, ge=0, le=LARGEST_INTEGER, description="How many of the newest stay in any case")
    versions: list[Annotated[int, Field(ge=0, le=LARGEST_INTEGER)]] | None = Field(
        None, min_length=1, max_length=10_000, description="Exactly these, whatever `keep` says"
    )
    dry_run: bool = False


class KeptVersion(BaseModel):
    version: int
    reason: str


class Pruning(BaseModel):
    pruned: list[int]
    kept: list[KeptVersion]
    memories: int = Field(description="How many went with them")
    memory_images: int
    dry_run: bool


def prune(context: Context, request: PruneRequest) -> Pruning:
    with context.db.write() as session:
        whole = select(Version).where(Version.pruned_at.is_(None)).order_by(Version.version.desc())
        versions = session.scalars(whole).all()
        reasons = _reasons_to_keep(session, versions, request)
        kept = [
            KeptVersion(version=n, reason=reasons[n]) for one in versions if (n := one.version) in reasons
        ]
        going = [version for version in versions if version.version not in reasons]
        memories = _unreplayed_memories(session, [one.version for one in kept])
        theirs = MemoryItem.memory_id.in_([memory.id for memory in memories])
        images = session.scalars(select(MemoryItem.key).where(theirs)).all()
        if not request.dry_run:
            discard(session, *images, *(memory.style_key for memory in memories))
            session.execute(delete(Memory).where(Memory.id.in_([memory.id for memory in memories])))
            for version in going:
                discard(session, version.weights_key)
                version.weights_key, version.pruned_at = None, now()
            unused = {one.network for one in going} - {one.network for one in versions if one not in going}
            session.execute(delete(Graph).where(Graph.network.in_([*map(Graph.name_of, unused)])))
    empty_trash(context)
    return Pruning(
        pruned=sorted(version.version for version in going),
        kept=kept,
        memories=len(memories),
        memory_images=len(images),
        dry_run=request.dry_run,
    )


def _reasons_to_keep(session: Session, versions: Sequence[Version], request: PruneRequest) -> dict[int, str]:
    needed: dict[int, str] = {}
    for number, reason in _needs(session):
        if number is not None:
            needed.setdefault(number, reason)
    if request.versions is None:
        newest = {one.version: f"it is among the newest {request.keep}" for one in versions[: request.keep]}
        return newest | _last_with_sites(versions) | needed
    named = {find_version(session, number).version for number in set(request.versions)}
    if blocked := [one.version for one in versions if one.version in named and one.version in needed]:
        raise ConflictError(
            "model_in_use", f"Version {blocked[0]} cannot be pruned: {needed[blocked[0]]}. Leave it out."
        )
    return {one.version: "it was not named" for one in versions if one.version not in named} | needed


def _last_with_sites(versions: Sequence[Version]) -> dict[int, str]:
    """The starter and a brought model have no parent and replay nothing, so they shield no memory."""
    once_live = [(one.went_live_at, one.version) for one in versions if one.went_live_at and one.domains]
    if once_live and (live := next((one for one in versions if one.live and not one.domains), None)):
        successor = "the starter" if live.version == STARTER else "a brought model"
        return {max(once_live)[1]: f"{successor} replaced it"}
    return {}


def _needs(session: Session) -> Iterator[tuple[int | None, str]]:
    yield STARTER, "it is the starter"
    if live := live_version(session):
        yield live.version, "it is live"
        yield live.parent, "a rollback goes back to it"
    for name, number in session.execute(select(Gallery.name, Gallery.version)):
        yield number, f"the gallery {name!r} is searched with it"
    retained = exists().where(Upload.id == Job.upload_id, Upload.purged_at.is_(None))
    for job in session.scalars(select(Job).where(Job.state.in_(ACTIVE) | retained)).all():
        made = session.scalar(select(Version.version).where(Version.job_id == job.id))
        yield made, f"it was made by job {job.id}, whose upload is retained"
        for number in _used_by(session, job):
            yield number, f"job {job.id} needs it"


def _used_by(session: Session, job: Job) -> Iterator[int | None]:
    if PROMOTION.includes(job):
        yield PROMOTION.request_of(job).version
    if SCORING.includes(job):
        yield SCORING.request_of(job).version
    if not UPDATE.includes(job):
        return
    if job.plan:
        yield Plan.of(job).parent
        memories = [entry.memory_id for entry in Plan.of(job).domains]
    else:
        extra = select(Domain.id).where(Domain.name.in_(UPDATE.request_of(job).recipe.replay.extra_domains))
        memories = [current_memory_id(session, domain_id) for domain_id in session.scalars(extra).all()]
    for memory_id in filter(None, memories):  # of a rolled-back site, perhaps, which the parent lacks
        replaying = select(Version.version).join(VersionDomain).where(VersionDomain.memory_id == memory_id)
        newest = replaying.where(Version.pruned_at.is_(None)).order_by(Version.version.desc())
        yield session.scalars(newest).first()


def _unreplayed_memories(session: Session, remaining: Collection[int]) -> Sequence[Memory]:
    """A memory that is not published yet belongs to its job."""
    published = exists().where(Version.job_id == Memory.job_id)
    replayed = exists().where(VersionDomain.memory_id == Memory.id, VersionDomain.version.in_(remaining))
    return session.scalars(select(Memory).where(published, ~replayed)).all()
