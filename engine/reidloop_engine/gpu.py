"""What this machine's GPU and processor can do. Torch is loaded only where there may be a card to ask about.

PyTorch calls a card available even if it has no code for it.
"""

import ctypes
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from reidloop_engine.errors import GpuFullError
from reidloop_engine.recipes.schema import NetworkRecipe

SIBLINGS = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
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


@cache
def processor_flags() -> frozenset[str]:
    """By Linux's names, such as avx512_vnni."""
    file = Path("/proc/cpuinfo")
    found = file.exists() and re.search(r"^flags\s*:(.*)", file.read_text(), re.MULTILINE)
    return frozenset(found[1].split() if found else ())


def processor_threads() -> int:
    """As many as torch would use: OMP_NUM_THREADS, or else one for each core, whatever its hyperthreads."""
    if asked := re.match(r"[1-9]\d*", os.environ.get("OMP_NUM_THREADS", "")):
        return int(asked[0])
    files = (Path(SIBLINGS.format(number)) for number in os.sched_getaffinity(0))
    return len({file.read_text() if file.exists() else file for file in files})


def processor_has_bfloat16() -> bool:
    return not processor_flags().isdisjoint({"avx512_bf16", "amx_bf16"})


def processor_has_8_bits() -> bool:
    """Whether it has the instructions that make integers much faster than floats."""
    return not processor_flags().isdisjoint({"avx512_vnni", "avx_vnni"})


def may_have_gpu() -> bool:
    """Whether there is any sign of a driver: its tool, ROCm's device, or the library that CUDA runs on."""
    try:
        return bool(shutil.which(LISTING[0]) or Path("/dev/kfd").exists() or ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def gpu_works() -> bool:
    """Raises GpuFullError for a card that other programs have filled, since that passes."""
    if not may_have_gpu():
        return False
    import torch

    return torch.cuda.is_available() and _find_fault() is None


def examine_gpu() -> Gpu:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Gpu("", "CUDA_VISIBLE_DEVICES hides every card.")
    if not may_have_gpu():
        return Gpu("", "Found no NVIDIA driver on this machine.")
    import torch

    try:
        fault = _find_fault()
    except GpuFullError:
        return Gpu(_listed_cards() or "an unknown card", None, is_full=True)
    if fault is None:
        card = torch.cuda.get_device_properties()
        driver = "".join(f", driver {version}" for _, version in _listed()[:1])
        return Gpu(f"{card.name}, {card.total_memory / 2**30:.0f} GiB{driver}", None)
    return Gpu(_listed_cards() or ("an unknown card" if torch.cuda.is_available() else ""), fault)


@cache
def use_compiled_kernels() -> None:
    """PyTorch builds some CUDA kernels at their first use, with a C compiler that a server may not have.

    One is the outer product in attention's backward pass. Each has a kernel that came compiled, too.
    """
    import torch

    if built_late := getattr(torch.backends, "python_native", None):  # a PyTorch without it builds none
        built_late.disable_dispatch_keys("CUDA")


def _find_fault() -> str | None:
    import torch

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
    import torch

    from reidloop_engine.networks.embedder import Embedder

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
