"""Whether this machine's GPU can be used. PyTorch calls a card available even if it has no code for it."""

import os
import subprocess
from dataclasses import dataclass

import torch

NEEDS = "The pinned PyTorch needs a card of compute capability 7.5 or more, and driver 580 or newer."
LISTING = ("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
LISTING_SECONDS = 20


@dataclass(frozen=True)
class Gpu:
    cards: str  # with the driver's version; empty if there are none
    fault: str | None  # why no kernel runs

    @property
    def explanation(self) -> str | None:
        if self.fault and self.cards:
            return f"No kernel runs on {self.cards}. {self.fault} {NEEDS}"
        return self.fault


def gpu_works() -> bool:
    return torch.cuda.is_available() and _try_a_kernel() is None


def examine_gpu() -> Gpu:
    if (fault := _try_a_kernel()) is None:
        card = torch.cuda.get_device_properties()
        driver = "".join(f", driver {version}" for _, version in _listed()[:1])
        return Gpu(f"{card.name}, {card.total_memory / 2**30:.0f} GiB{driver}", None)
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Gpu("", "CUDA_VISIBLE_DEVICES hides every card.")
    cards = " and ".join(f"{name} with driver {version}" for name, version in dict.fromkeys(_listed()))
    return Gpu(cards or ("an unknown card" if torch.cuda.is_available() else ""), fault)


def _try_a_kernel() -> str | None:
    try:
        torch.ones(2, device="cuda").sum().item()
    except (RuntimeError, AssertionError) as error:  # the second from a PyTorch that was built without CUDA
        return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") + "."
    return None


def _listed() -> list[tuple[str, str]]:
    """Each card's name and driver, from the driver's own tool, which answers even where CUDA cannot."""
    try:
        lines = subprocess.check_output(LISTING, text=True, timeout=LISTING_SECONDS).splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    return [(name, version) for name, _, version in (line.rpartition(", ") for line in lines)]
