"""Whether this machine's GPU can be used. PyTorch calls a card available even if it has no code for it."""

import os
import re
import subprocess
from dataclasses import dataclass
from functools import cache

import torch

from reidloop_engine.errors import GpuFullError
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.recipes.schema import NetworkRecipe

NEEDS = "The pinned PyTorch needs a card of compute capability 7.5 or more, and driver 580 or newer."
LISTING = ("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
LISTING_SECONDS = 20
# PyTorch's allocator, CUDA, cuBLAS and cuDNN each have their words for it, as has a card in exclusive mode.
FULL = r"out of memory|ALLOC(ATION)?_FAILED|busy or unavailable"
IS_FULL = "The GPU is full. End the programs that hold its memory, which nvidia-smi lists."
PROBED = NetworkRecipe("facebook/dinov2-small", 28, 28, transformer_blocks=2)


@dataclass(frozen=True)
class Gpu:
    cards: str  # with the driver's version; empty if there are none
    fault: str | None  # why it cannot train, even with all of its memory
    is_full: bool = False

    @property
    def explanation(self) -> str | None:
        if self.fault and self.cards:
            return f"No training step runs on {self.cards}. {self.fault} {NEEDS}"
        return self.fault


def gpu_works() -> bool:
    """Raises GpuFullError for a card that other programs have filled, since that passes."""
    return torch.cuda.is_available() and _find_fault() is None


def examine_gpu() -> Gpu:
    try:
        fault = _find_fault()
    except GpuFullError:
        return Gpu(_listed_cards() or "an unknown card", None, is_full=True)
    if fault is None:
        card = torch.cuda.get_device_properties()
        driver = "".join(f", driver {version}" for _, version in _listed()[:1])
        return Gpu(f"{card.name}, {card.total_memory / 2**30:.0f} GiB{driver}", None)
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Gpu("", "CUDA_VISIBLE_DEVICES hides every card.")
    return Gpu(_listed_cards() or ("an unknown card" if torch.cuda.is_available() else ""), fault)


@cache
def use_compiled_kernels() -> None:
    """PyTorch builds some CUDA kernels at their first use, with a C compiler that a server may not have.

    One is the outer product in attention's backward pass. Each has a kernel that came compiled, too.
    """
    if built_late := getattr(torch.backends, "python_native", None):  # a PyTorch without it builds none
        built_late.disable_dispatch_keys("CUDA")


def _find_fault() -> str | None:
    try:
        torch.ones(2, device="cuda").sum().item()
        _train_one_step("cuda")
    except Exception as error:  # a PyTorch that was built without CUDA raises AssertionError
        if re.search(FULL, str(error)):
            raise GpuFullError(IS_FULL) from None
        return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") + "."
    return None


@cache  # which keeps only a success
def _train_one_step(device: str) -> None:
    """It needs cuDNN, cuBLAS, fused attention and the fused optimiser, of which a sum shows nothing."""
    use_compiled_kernels()
    bfloat16 = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        model = Embedder(PROBED).to(device)
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            features = model(torch.rand(4, 3, PROBED.height, PROBED.width).to(device))
        features.embedding.square().mean().backward()
        torch.optim.AdamW(model.parameters(), fused=True).step()
        model.neck.weight.sum().item()  # CUDA reports a kernel's failure only to one who waits


def _listed_cards() -> str:
    return " and ".join(f"{name} with driver {version}" for name, version in dict.fromkeys(_listed()))


def _listed() -> list[tuple[str, str]]:
    """Each card's name and driver, from the driver's own tool, which answers even where CUDA cannot."""
    try:
        lines = subprocess.check_output(LISTING, text=True, timeout=LISTING_SECONDS).splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    return [(name, version) for name, _, version in (line.rpartition(", ") for line in lines)]
