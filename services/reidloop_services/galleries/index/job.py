"""The job that builds a large gallery's index."""

from pydantic import BaseModel

from reidloop_services.jobs.kinds import JobKind, NoOutput, Step


class IndexRequest(BaseModel):
    gallery: str


class IndexResult(BaseModel):
    indexed: int


# Not on `cpu`, where the import that fills the gallery would keep it waiting.
BUILD = Step("index", "control", "reidloop_services.galleries.index.building:run_index", NoOutput)
INDEXING = JobKind("index", IndexRequest, IndexResult, (BUILD,))
