"""Stages whose results are kept on disk under what they depend on, so that runs resume and share work."""

import hashlib
import os
import pickle
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from filelock import FileLock

from benchmarks import machine

Value = TypeVar("Value")
SAVE_SECONDS = 30


class Cost(NamedTuple):
    seconds: float
    peak_gigabytes: float | None
    processor_seconds: float  # which other work on the machine hardly changes


class Attempt:
    """One run of a stage. A long one keeps its state here, for the next if this one is stopped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state: Any = None  # as an earlier attempt saved it
        seconds = processor_seconds = 0.0
        if path.exists():
            (seconds, processor_seconds), self.state = pickle.loads(path.read_bytes())
        self._saved_at = time.monotonic()
        self._began, self._used = self._saved_at - seconds, time.process_time() - processor_seconds

    def spent(self) -> tuple[float, float]:
        """Seconds of the clock and of the processor, with those of the earlier attempts."""
        return time.monotonic() - self._began, time.process_time() - self._used

    def save_if_due(self, state: Callable[[], object]) -> None:
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            _write(self.path, (self.spent(), state()))
            self._saved_at = time.monotonic()


ATTEMPT = ContextVar[Attempt]("attempt")  # of the stage that is being computed


def _write(path: Path, *values: object) -> None:
    with path.with_suffix(".part").open("wb") as file:
        for value in values:
            pickle.dump(value, file)
    path.with_suffix(".part").rename(path)


@dataclass(frozen=True)
class Stage(Generic[Value]):
    """Nothing runs, and no input is loaded, until a result is asked for that the cache lacks."""

    folder: Path
    name: str
    settings: object  # all that the result depends on, beside the inputs
    compute: Callable[..., Value]  # takes the inputs' values
    inputs: tuple["Stage[Any]", ...] = ()

    @cached_property
    def path(self) -> Path:
        key = repr((self.settings, [stage.path.name for stage in self.inputs]))
        return self.folder / f"{self.name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    def cost(self) -> Cost:
        """As measured when the stage ran."""
        with self._done().open("rb") as file:
            return Cost(*pickle.load(file))

    def value(self) -> Value:
        with self._done().open("rb") as file:
            pickle.load(file)
            value: Value = pickle.load(file)
        return value

    def _done(self) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(self.path.with_suffix(".lock")):
            if not self.path.exists():
                values = [stage.value() for stage in self.inputs]
                outer = ATTEMPT.set(attempt := Attempt(self.path.with_suffix(".unfinished")))
                try:
                    with machine.peak_memory(os.getpid()) as peak:
                        value = self.compute(*values)
                finally:
                    ATTEMPT.reset(outer)
                seconds, processor_seconds = attempt.spent()
                _write(self.path, (seconds, peak.gigabytes, processor_seconds), value)
                attempt.path.unlink(missing_ok=True)
        return self.path
