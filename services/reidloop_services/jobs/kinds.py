"""How a feature declares a kind of job. Code is named and not imported, since most of it needs torch."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args

from pydantic import BaseModel
from sqlalchemy import ColumnElement
from sqlalchemy.orm import Session

from reidloop_services.core.db.base import next_number
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import DONE, Job, Stage

Queue = Literal["gpu", "cpu", "control"]
QUEUES: tuple[Queue, ...] = get_args(Queue)
Request = TypeVar("Request", bound=BaseModel)
Result = TypeVar("Result", bound=BaseModel)
Output = TypeVar("Output", bound=BaseModel)


class NoOutput(BaseModel):
    pass


@dataclass(frozen=True)
class Step(Generic[Output]):
    """What a stage is. `reads` and `writes` name artifacts, and other things that a change can outdate."""

    name: str
    queue: Queue
    code: str  # `module:function`, which takes the Attempt
    output: type[Output]  # what it keeps on its row, for its next attempt and for later stages
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    lane: str | None = None  # jobs pass the stages of one lane in turn; `{domain_id}` gives each its own
    only_deletes: bool = False  # once nothing else is left, the job cannot be cancelled
    on_demand: bool = False  # a job has it only after `add_parts`
    preloaded: bool = True  # its queue's fork server imports the code at its start
    forecast: str | None = None  # `module:function`, which takes the Attempt and sets `expected_seconds`

    def run(self, attempt: Attempt) -> None:
        """It sees only the artifacts that it declares. `checkpoint` stands for `checkpoint-1` and so on."""
        declared = {*self.reads, *self.writes}
        attempt.artifacts = {
            name: key for name, key in attempt.artifacts.items() if name.partition("-")[0] in declared
        }
        if self.forecast and attempt.stage.expected_seconds is None:
            pkgutil.resolve_name(self.forecast)(attempt)
        pkgutil.resolve_name(self.code)(attempt)

    def as_stage(self, position: int, lane: str | None, part: int = 0) -> Stage:
        stage = Stage(position=position, part=part, name=self.name, queue=self.queue, lane=lane)
        stage.expected_seconds = None if self.forecast else 0
        return stage

    def output_of(self, source: Job | Stage) -> Output:
        stage = source if isinstance(source, Stage) else source.stage(self.name)
        return self.output.model_validate(stage.output or {})

    def record(self, stage: Stage, output: Output) -> None:
        stage.output = output.model_dump(mode="json", exclude_defaults=True)

    def add_parts(self, job: Job, position: int, parts: Sequence[Output]) -> None:
        """Adds a stage for each output. They run beside any others at that position, and in their lane."""
        beside = [stage for stage in job.stages if stage.position == position]
        lane = beside[0].lane if beside else None
        for number, part in enumerate(parts, len(beside)):
            added = self.as_stage(position, lane, number)
            self.record(added, part)
            job.stages.append(added)


@dataclass(frozen=True)
class JobKind(Generic[Request, Result]):
    name: str
    request: type[Request]
    result: type[Result]
    steps: tuple[Step[Any], ...]
    before_retry: str | None = None  # `module:function`, which takes the session and the job, and may refuse
    lost_upload: str | None = None  # what to do if a restore, which has no raw data, finds it unfinished

    @property
    def jobs(self) -> ColumnElement[bool]:
        return Job.kind == self.name

    def includes(self, job: Job) -> bool:
        return job.kind == self.name

    def create(self, session: Session, request: Request, **owners: str | None) -> Job:
        """Call `dispatch` after the commit."""
        stages = [
            one.as_stage(position, one.lane and one.lane.format(**owners))
            for position, one in enumerate(self.steps)
            if not one.on_demand
        ]
        job = Job(
            number=next_number(session, Job.number),
            turn=next_number(session, Job.turn),
            kind=self.name,
            request=request.model_dump(mode="json", exclude_unset=True),
            stages=stages,
            **owners,
        )
        session.add(job)
        session.flush()
        return job

    def request_of(self, job: Job) -> Request:
        return self.request.model_validate(job.request)

    def result_of(self, job: Job) -> Result | None:
        return self.result.model_validate(job.result) if job.result else None

    def conclude(self, job: Job, result: Result) -> None:
        job.result = result.model_dump(mode="json", exclude_unset=True)

    def step(self, name: str) -> Step[Any]:
        return next(step for step in self.steps if step.name == name)

    def outdated_by(self, *changed: str) -> list[str]:
        """The stages that must run again when these change: those that read them, and so on from there."""
        stale, names = set(changed), []
        for step in self.steps:
            if stale.intersection(step.reads):
                stale.update(step.writes)
                names.append(step.name)
        return names

    def only_deletion_is_left(self, job: Job) -> bool:
        return all(stage.state in DONE or self.step(stage.name).only_deletes for stage in job.stages)
