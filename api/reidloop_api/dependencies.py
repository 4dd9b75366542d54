"""What routes ask for."""

from typing import Annotated, cast

from fastapi import Depends, Path, Query, Request, Response

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import LARGEST_ID, LARGEST_INTEGER
from reidloop_services.core.paging import Paging
from reidloop_services.galleries.search import Searcher
from reidloop_services.jobs.service import AcceptedJob, JobView
from reidloop_services.models.detection import PersonFinder
from reidloop_services.models.serving import ModelServer


async def _context(request: Request) -> Context:
    return cast(Context, request.app.state.context)


async def _models(request: Request) -> ModelServer:
    return cast(ModelServer, request.app.state.models)


async def _searcher(request: Request) -> Searcher:
    return cast(Searcher, request.app.state.searcher)


async def _finder(request: Request) -> PersonFinder:
    return cast(PersonFinder, request.app.state.finder)


async def _paging(limit: Annotated[int, Query(ge=1, le=1000)] = 100, cursor: str | None = None) -> Paging:
    return Paging(limit, cursor)


ContextDep = Annotated[Context, Depends(_context)]
ModelsDep = Annotated[ModelServer, Depends(_models)]
SearcherDep = Annotated[Searcher, Depends(_searcher)]
FinderDep = Annotated[PersonFinder, Depends(_finder)]
PagingDep = Annotated[Paging, Depends(_paging)]
Number = Annotated[int, Path(ge=0, le=LARGEST_INTEGER)]
ItemId = Annotated[int, Path(ge=0, le=LARGEST_ID)]


def accepted(job: JobView, response: Response) -> AcceptedJob:
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return AcceptedJob(job=job)
