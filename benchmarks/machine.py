"""What a run costs on the machine that hosts the service."""

import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
import torch

from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import NetworkRecipe

SAMPLE_SECONDS = 3  # A sample of a large process takes 60 ms from the work that is being timed.
TIMED_STEPS = 5


def processor() -> str:
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name}, {torch.get_num_threads()} cores"


def bare_step_seconds() -> float:
    """The baseline for time: one float32 training step of DINOv2-small on 64 images of 140x70, on the CPU."""
    model = Embedder.from_pretrained(NetworkRecipe("facebook/dinov2-small", 140, 70), Pretrained()).train()
    optimizer, batch = torch.optim.AdamW(model.parameters(), 1e-5), torch.rand(64, 3, 140, 70)
    ends = []
    for _ in range(1 + TIMED_STEPS):
        model(batch).pooled.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    return (ends[-1] - ends[0]) / TIMED_STEPS


@dataclass
class Peak:
    gigabytes: float | None = None


@contextmanager
def peak_memory(pid: int | None) -> Iterator[Peak]:
    """The highest sampled sum over a process and its descendants. A shared page counts once (PSS)."""
    peak, done = Peak(), threading.Event()

    def sample(root: psutil.Process) -> None:
        while not done.wait(SAMPLE_SECONDS):
            total = 0
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    total += process.memory_full_info().pss
            peak.gigabytes = max(peak.gigabytes or 0, total / 1e9)

    if pid:
        threading.Thread(target=sample, args=[psutil.Process(pid)], daemon=True).start()
    try:
        yield peak
    finally:
        done.set()
