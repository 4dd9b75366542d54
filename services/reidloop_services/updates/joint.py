"""Other sites that an update learns together with its own. Each lends it an upload that was ingested."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.layouts import OF_FOOTAGE
from reidloop_services.core.errors import ConflictError, InvalidError
from reidloop_services.jobs.tables import Artifact, BorrowedUpload, Job
from reidloop_services.sites.service import find_domain, require_idle
from reidloop_services.sites.tables import Domain, Upload
from reidloop_services.updates.job import UPDATE, UpdateRequest

MOST_COMPANIONS = 20
VIDEO_GOES_ALONE = (
    "Video gives tracks without person ids, which are learned in an update of their own. "
    "Leave out `defer` and `together`."
)


class Companion(NamedTuple):
    name: str
    domain_id: str
    upload_id: str
    training_images: str  # their pack's key


def choose_uploads(session: Session, request: UpdateRequest) -> list[str]:
    """The latest prepared upload of each site that the request names."""
    names = request.together
    if names and (request.defer or not request.train):
        raise InvalidError("invalid_request", "`together` needs an update that learns now.")
    if request.defer and not request.train:
        raise InvalidError("invalid_request", "`defer` prepares an upload for learning, so it needs `train`.")
    if request.shares_an_update and request.layout in OF_FOOTAGE:
        raise InvalidError("invalid_request", VIDEO_GOES_ALONE)
    if len({request.domain, *names}) <= len(names) or len(names) > MOST_COMPANIONS:
        detail = f"`together` takes up to {MOST_COMPANIONS} sites, each once, and not the update's own."
        raise InvalidError("invalid_request", detail)
    domains = [find_domain(session, name) for name in names]
    if request.keep_evaluation_set is False and (kept := [one for one in domains if one.keep_evaluation_set]):
        detail = f"{kept[0].name!r} keeps its evaluation set. Defer it with keep_evaluation_set=false too."
        raise InvalidError("invalid_request", detail)
    return [_latest_prepared(session, one) for one in domains]


def borrow(session: Session, job: Job, upload_ids: Sequence[str]) -> None:
    session.add_all(
        BorrowedUpload(job_id=job.id, position=position, upload_id=upload_id)
        for position, upload_id in enumerate(upload_ids)
    )


def borrowed_by(session: Session, job: Job) -> Sequence[str]:
    own = select(BorrowedUpload.upload_id).where(BorrowedUpload.job_id == job.id)
    return session.scalars(own.order_by(BorrowedUpload.position)).all()


def require_idle_uploads(session: Session, own: str | None, borrowed: Sequence[str]) -> None:
    for upload_id in filter(None, [own, *borrowed]):
        require_idle(session, upload_id)


def companions_of(session: Session, job: Job) -> list[Companion]:
    names, companions = UPDATE.request_of(job).together, []
    for name, upload_id in zip(names, borrowed_by(session, job), strict=True):
        upload = session.get(Upload, upload_id)
        if upload is None or upload.purged_at:
            detail = f"The upload of {name!r} has been deleted. Upload it again, and start a new update."
            raise ConflictError("upload_purged", detail)
        if (key := _training_images(session, upload_id)) is None:
            raise ConflictError(
                "upload_not_prepared",
                f"The training images of {name!r} were deleted, as they are when someone is erased. "
                f"Run `reidloop update {name} --defer --wait`, and then retry this job.",
            )
        companions.append(Companion(name, upload.owner_id, upload_id, key))
    return companions


def _latest_prepared(session: Session, domain: Domain) -> str:
    """Never an earlier one in its place, which nobody would notice."""
    if retained := [one for one in domain.uploads if not (one.purged_at or one.failed_ingest)]:
        require_idle(session, retained[-1].id)
        if _training_images(session, retained[-1].id):
            return retained[-1].id
    raise ConflictError(
        "upload_not_prepared",
        f"The site {domain.name!r} has no training images waiting. Upload them with `defer` first or, "
        f"after an erasure, run `reidloop update {domain.name} --defer --wait`.",
    )


def _training_images(session: Session, upload_id: str) -> str | None:
    packs = select(Artifact.key).join(Job).where(Job.upload_id == upload_id, Artifact.name == "train")
    return session.scalars(packs.order_by(Job.number.desc())).first()
