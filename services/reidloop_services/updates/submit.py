"""Accepting an upload. Whatever can be refused is refused before the body is read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC
from typing import IO
from zoneinfo import ZoneInfo

from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from reidloop_engine.data.listing import WOULD_DELETE_LABELS
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import new_id, next_number
from reidloop_services.core.errors import ConflictError, InvalidError, NotFoundError
from reidloop_services.core.names import require_name
from reidloop_services.core.storage.store import open_chunks
from reidloop_services.erased.people import erased_people
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.jobs.attempt import discard_artifacts
from reidloop_services.jobs.idempotency import Submission
from reidloop_services.jobs.scheduler import dispatch
from reidloop_services.jobs.service import JobView
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job, Stage
from reidloop_services.sites.schemas import AcceptedDomain, Learning, NewDomainOptions, UpdateOptions
from reidloop_services.sites.service import find_domain, remove_domain, require_idle
from reidloop_services.sites.tables import Domain, Upload
from reidloop_services.updates.job import INGEST, UPDATE, GallerySource, UpdateRequest
from reidloop_services.updates.joint import borrow, choose_uploads
from reidloop_services.updates.recipes import require_private_memory, resolve_recipe
from reidloop_services.updates.views import get_domain
from reidloop_services.uploads.archives import new_upload, stored_upload
from reidloop_services.uploads.transfers import body_or_transfer, finish_transfer, require_archive

MOST_ITEMS = 100_000  # of a gallery. With 16 crops each they stay within an archive's limit


def create_domain(
    context: Context, options: NewDomainOptions, body: Iterator[bytes], key: str | None = None
) -> AcceptedDomain:
    require_name(options.name)
    if options.upload is not None:
        raise InvalidError("invalid_request", "A new site has no upload to learn again. Send an archive.")
    submission = _submission(key, options.name, options, body)
    job = submission.once(context, lambda: _create(context, options, submission))
    dispatch(context)
    return AcceptedDomain(domain=get_domain(context, options.name), job=job)


def update_domain(
    context: Context,
    name: str,
    options: UpdateOptions,
    body: Iterator[bytes],
    key: str | None = None,
) -> JobView:
    """Learn new footage of a known domain or, with an empty body, its retained upload again."""
    submission = _submission(key, name, options, body)
    job = submission.once(context, lambda: _update(context, name, options, submission))
    dispatch(context)
    return job


def _submission(key: str | None, name: str, options: UpdateOptions, body: Iterator[bytes]) -> Submission:
    return Submission(key, body, options=[name, options.model_dump(mode="json", exclude_defaults=True)])


def _create(context: Context, options: NewDomainOptions, submission: Submission) -> JobView:
    with context.db.read() as session:
        _replaceable_domain(session, options.name)
        request = _request(context, session, options.name, options)
    body = body_or_transfer(context, submission.body, options.transfer, domain=options.name)
    archive = None if _is_of_gallery(request, body) else require_archive(context, body)
    with _arriving(context, archive, new_id()) as (session, upload):
        submission.require_first(session)
        finish_transfer(session, options.transfer)
        earlier_tries = _make_way(session, options.name)
        number, keep = next_number(session, Domain.number), options.keep_evaluation_set is not False
        keep &= context.settings.keep_photographs
        domain = Domain(id=upload.owner_id, number=number, name=options.name, keep_evaluation_set=keep)
        session.add(domain)
        session.flush()
        for job in earlier_tries:  # their errors may quote paths, which an erasure from this site must reach
            job.domain_id = domain.id
        return _start(session, upload, request, submission)


def _update(context: Context, name: str, options: UpdateOptions, submission: Submission) -> JobView:
    with context.db.read() as session:
        domain = find_domain(session, name)
        domain_id, request = domain.id, _request(context, session, name, options)
        has_labels = any(one.keep and one.people for one in domain.evaluation_sets)
    if has_labels and not (options.train or options.replace_evaluation_set):
        raise ConflictError("evaluation_set_exists", WOULD_DELETE_LABELS)
    body = body_or_transfer(context, submission.body, options.transfer, domain=name)
    archive = None if _is_of_gallery(request, body) else open_chunks(body, context.settings.max_upload_bytes)
    if archive or request.from_gallery:
        if options.upload is not None:
            raise InvalidError(
                "invalid_request", "Send an archive or name an upload to learn again, not both."
            )
        with _arriving(context, archive, domain_id) as (session, upload):
            if session.get(Domain, domain_id) is None:
                raise NotFoundError("domain_not_found", f"The site {name!r} was deleted during the upload.")
            submission.require_first(session)
            finish_transfer(session, options.transfer)
            return _start(session, upload, request, submission)
    with context.db.write() as session:
        submission.require_first(session)
        upload = _retained_upload(session, find_domain(session, name), options.upload)
        earlier = select(Job).where(Job.upload_id == upload.id, UPDATE.jobs).order_by(Job.number)
        last = UPDATE.request_of(session.scalars(earlier).all()[-1])
        request.from_gallery = last.from_gallery  # which may not have been copied yet
        replaced = {"layout", "pattern"} if options.layout or options.pattern else set()
        for option, earlier_choice in last.keywords().items():
            if option not in replaced and getattr(options, option) is None:
                setattr(request, option, earlier_choice)
        return _start(session, upload, request, submission)


def _make_way(session: Session, name: str) -> Sequence[Job]:
    """Remove a site of this name that never got past ingest. Its jobs stay, and go on naming their cause."""
    if (failed := _replaceable_domain(session, name)) is None:
        return []
    jobs = session.scalars(select(Job).where(Job.domain_id == failed.id)).all()
    discard_artifacts(session, Artifact.job_id.in_([job.id for job in jobs]))
    for job in jobs:
        job.domain_id = None
    session.flush()
    remove_domain(session, failed)
    return jobs


def _replaceable_domain(session: Session, name: str) -> Domain | None:
    """A name is free again when its domain never got past ingest, unless that would undo an erasure."""
    domain = session.scalar(select(Domain).where(Domain.name == name))
    if domain is None:
        return None
    ingest_holds = (Stage.name == INGEST.name) & Stage.state.in_((*ACTIVE, "succeeded"))
    got_past = select(exists().where(Job.domain_id == domain.id, Stage.job_id == Job.id, ingest_holds))
    if session.scalar(got_past) or erased_people(session, domain.id).erasure_ids:
        raise ConflictError(
            "domain_exists",
            f"The name {name!r} is taken. Choose another, or add the footage to that site as an update.",
        )
    return domain


def _retained_upload(session: Session, domain: Domain, upload_id: str | None) -> Upload:
    """That one, or else the latest."""
    wanted = [upload for upload in domain.uploads if upload_id in (None, upload.id)]
    if upload_id is not None and not wanted:
        detail = f"The site {domain.name!r} has no upload {upload_id[:100]!r}. Check its id."
        raise NotFoundError("upload_not_found", detail)
    retained = [upload for upload in wanted if not upload.purged_at]
    if not retained:
        raise ConflictError(
            "upload_purged", f"The upload of {domain.name!r} has been purged. Send an archive."
        )
    latest = ([upload for upload in retained if not upload.failed_ingest] or retained)[-1]
    require_idle(session, latest.id)
    return latest


def _request(context: Context, session: Session, name: str, options: UpdateOptions) -> UpdateRequest:
    options.require_sense()
    if options.keep_evaluation_set:
        context.settings.require_photographs("keep_evaluation_set")
    recipe = resolve_recipe(session, options)
    if options.train:
        require_private_memory(recipe, context.settings)
    passed_on = options.model_dump(include=set(Learning.model_fields))
    request = UpdateRequest(
        domain=name,
        from_gallery=_gallery_source(session, options),
        recipe=recipe,
        recipe_chosen=bool(options.recipe or options.set),
        overrides=options.set,
        **passed_on,
    )
    choose_uploads(session, request)
    return request


def _gallery_source(session: Session, options: UpdateOptions) -> GallerySource | None:
    zone = ZoneInfo(options.timezone) if options.timezone else UTC
    after, before = (
        moment and (moment if moment.tzinfo else moment.replace(tzinfo=zone))
        for moment in (options.captured_after, options.captured_before)
    )
    if options.gallery is None:
        if after or before:
            raise InvalidError(
                "invalid_request", "A range of time chooses a gallery's items, so it needs `gallery`."
            )
        return None
    for option in ("transfer", "upload", "layout", "pattern", "frame_rate"):
        if getattr(options, option):
            raise InvalidError(
                "invalid_request", f"`{option}` is for an archive, so it cannot go with `gallery`."
            )
    if after and before and after >= before:
        raise InvalidError("invalid_request", "`captured_after` must be earlier than `captured_before`.")
    gallery = find_gallery(session, options.gallery)
    if not gallery.keep_images:
        raise ConflictError(
            "images_not_kept",
            f"The gallery {gallery.name!r} keeps no images, so nothing can be learned from it. "
            "Turn `keep_images` on and enrol or import again, or send the footage itself.",
        )
    source = GallerySource(id=gallery.id, name=gallery.name, captured_after=after, captured_before=before)
    count = session.scalars(select(func.count(GalleryItem.id)).where(*source.items)).one()
    if not count:
        in_range = (
            " that was captured in that range. Items with no time lie in no range" if after or before else ""
        )
        raise ConflictError(
            "no_items", f"The gallery {gallery.name!r} has no item with a kept image{in_range}."
        )
    if count > MOST_ITEMS:
        detail = f"That is {count:,} items, and an update takes {MOST_ITEMS:,}. Choose a shorter range."
        raise InvalidError("too_many_items", detail)
    return source


def galleries_to_learn_from(context: Context) -> Sequence[str]:
    with context.db.read() as session:
        return session.scalars(select(Gallery.name).where(Gallery.keep_images).order_by(Gallery.name)).all()


def _is_of_gallery(request: UpdateRequest, body: Iterator[bytes]) -> bool:
    if request.from_gallery and any(body):
        raise InvalidError("invalid_request", "Send an archive or name a gallery to learn from, not both.")
    return request.from_gallery is not None


@contextmanager
def _arriving(
    context: Context, archive: IO[bytes] | None, domain_id: str
) -> Iterator[tuple[Session, Upload]]:
    """Without an archive the upload is of a gallery, and its unpack stage makes one."""
    if archive:
        with stored_upload(context, archive, domain_id=domain_id) as arrived:
            yield arrived
    else:
        with context.db.write() as session:
            yield session, new_upload(context.settings, domain_id=domain_id)


def _start(session: Session, upload: Upload, request: UpdateRequest, submission: Submission) -> JobView:
    session.add(upload)
    session.flush()
    job = UPDATE.create(session, request, domain_id=upload.domain_id, upload_id=upload.id)
    borrow(session, job, choose_uploads(session, request))
    submission.record(session, domain_id=upload.domain_id, job_id=job.id)
    return JobView.of(job)
