"""Stages whose results are kept on disk under what they depend on, so that runs resume and share work."""

import hashlib
import os
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from filelock import FileLock

from benchmarks import machine

Value = TypeVar("Value")


class Cost(NamedTuple):
    seconds: float
    peak_gigabytes: float | None
    processor_seconds: float  # which other work on the machine hardly changes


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
                began, used = time.monotonic(), time.process_time()
                with machine.peak_memory(os.getpid()) as peak:
                    value = self.compute(*values)
                with self.path.with_suffix(".part").open("wb") as file:
                    pickle.dump((time.monotonic() - began, peak.gigabytes, time.process_time() - used), file)
                    pickle.dump(value, file)
                self.path.with_suffix(".part").rename(self.path)
        return self.path
