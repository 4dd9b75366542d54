"""Archives arrive as the raw body, and stream into the store.

A browser shows no reply until it has sent the whole body. So it first asks each address with GET, which
refuses whatever can be refused without the archive.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from reidloop_api.dashboard.routing import PageRoute, go_to_job
from reidloop_api.dependencies import ContextDep
from reidloop_api.guard import EventDep, needs
from reidloop_api.routes.galleries import IdempotencyKey
from reidloop_api.routes.sites import RepeatKey, admit_gallery
from reidloop_api.uploads import Archive, RawBody
from reidloop_services.access import roles
from reidloop_services.imports.job import ImportOptions, start_import
from reidloop_services.sites.schemas import NewDomainOptions, UpdateOptions
from reidloop_services.updates.model_import import ModelFormat, bring_model
from reidloop_services.updates.submit import create_domain, update_domain

router = APIRouter(prefix="/ui", route_class=PageRoute)
NewSite = Annotated[NewDomainOptions, Query()]
Update = Annotated[UpdateOptions, Query()]
Import = Annotated[ImportOptions, Query()]


@router.post("/uploads", tags=["domains"])
@needs(roles.UPLOAD)
def upload_site(
    context: ContextDep, event: EventDep, options: NewSite, archive: Archive, key: RepeatKey
) -> Response:
    admit_gallery(event, options)
    return go_to_job(event, create_domain(context, options, archive, key).job)


@router.get("/uploads", tags=["domains"])
@needs(roles.UPLOAD.previewed())
def check_site(context: ContextDep, options: NewSite, key: RepeatKey) -> Response:
    return _rehearse(partial(create_domain, context, options, key=key))


@router.post("/sites/{name}/updates", tags=["domains"])
@needs(roles.UPLOAD)
def upload_footage(
    context: ContextDep, event: EventDep, name: str, options: Update, archive: Archive, key: RepeatKey
) -> Response:
    admit_gallery(event, options)
    return go_to_job(event, update_domain(context, name, options, archive, key))


@router.get("/sites/{name}/updates", tags=["domains"])
@needs(roles.UPLOAD.previewed())
def check_footage(context: ContextDep, name: str, options: Update, key: RepeatKey) -> Response:
    return _rehearse(partial(update_domain, context, name, options, key=key))


@router.post("/galleries/{name}/imports", tags=["galleries"])
@needs(roles.ENROL)
def upload_import(
    context: ContextDep,
    event: EventDep,
    name: str,
    reading: Import,
    archive: Archive,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    return go_to_job(event, start_import(context, name, archive, idempotency_key, reading=reading))


@router.get("/galleries/{name}/imports", tags=["galleries"])
@needs(roles.ENROL.previewed())
def check_import(context: ContextDep, name: str, reading: Import) -> Response:
    return _rehearse(partial(start_import, context, name, reading=reading))


@router.post("/model-files")
@needs(roles.BRING_MODEL)
def upload_model(context: ContextDep, event: EventDep, format: ModelFormat, body: RawBody) -> Response:
    return go_to_job(event, bring_model(context, format, body))


@router.get("/model-files")
@needs(roles.BRING_MODEL.previewed())
def check_model(context: ContextDep, format: ModelFormat) -> Response:
    return _rehearse(partial(bring_model, context, format))


class _BodyWantedError(Exception):
    pass


def _rehearse(accept: Callable[[Iterator[bytes]], object]) -> Response:
    """Run the real checks, and stop at the first byte. Nothing is changed before that is read."""

    def stop() -> bytes:
        raise _BodyWantedError

    with suppress(_BodyWantedError):
        accept(iter(stop, None))
    return Response(status_code=204)
