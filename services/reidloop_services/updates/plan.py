"""What an update fixes when its training first starts, so that every later attempt continues the same run."""

from typing import NamedTuple

from pydantic import BaseModel

from reidloop_services.jobs.tables import Job


class Replayed(NamedTuple):
    domain: str
    memory_id: str | None  # None for a site that was learned and later deleted


class Plan(BaseModel):
    parent: int | None
    from_pretrained: bool
    steps: int
    precision: str
    domains: list[Replayed]  # oldest first

    @classmethod
    def of(cls, job: Job) -> "Plan":
        return cls.model_validate(job.plan)
