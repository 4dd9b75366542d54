"""A job's stages as pages show them: those that share a name, such as each video's cut, count as one."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from reidloop_services.jobs.service import StageView
from reidloop_services.jobs.tables import DONE

URGENCY = ("failed", "running", "cancelled", "queued", "succeeded", "skipped")


class Joined(NamedTuple):
    whole: StageView
    parts: list[StageView]  # those that need a look come first
    done: int


def joined(stages: Sequence[StageView]) -> list[Joined]:
    return [_join([*parts]) for _, parts in groupby(stages, lambda stage: stage.name)]


def _join(parts: list[StageView]) -> Joined:
    parts.sort(key=lambda part: URGENCY.index(part.state))
    done = sum(part.state in DONE for part in parts)
    if len(parts) == 1:
        return Joined(parts[0], parts, done)
    starts = [part.started_at for part in parts if part.started_at]
    ends = [part.finished_at for part in parts if part.finished_at]
    whole = StageView(
        name=parts[0].name,
        state=parts[0].state,
        attempt=1,
        progress=sum(1 if part.state in DONE else part.progress for part in parts) / len(parts),
        eta_seconds=None,
        started_at=min(starts, default=None),
        finished_at=max(ends) if len(ends) == len(parts) else None,
        details={},
    )
    return Joined(whole, parts, done)
