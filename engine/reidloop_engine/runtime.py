"""Where networks run, and at what precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy.typing as npt
import torch
from torch import nn

from reidloop_engine.errors import DeviceMemoryError
from reidloop_engine.gpu import gpu_works, processor_has_bfloat16, use_compiled_kernels

Module = TypeVar("Module", bound=nn.Module)


def has_native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 runs without complaint, and some thirty times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return processor_has_bfloat16()


def to_device(values: torch.Tensor | npt.NDArray[Any], device: torch.device) -> torch.Tensor:
    """A copy from pinned memory is queued, where any other makes the host wait for the GPU."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


@contextmanager
def memory_limited_by(*settings: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise DeviceMemoryError(
            f"The GPU ran out of memory. Lower the recipe's {' or '.join(settings)}."
        ) from None


class LateReader:
    """Reads a GPU's figure one step late, so that the next step is queued before the host waits."""

    def __init__(self) -> None:
        self._pending: tuple[torch.Tensor, torch.cuda.Event] | None = None

    def read(self, figure: torch.Tensor) -> torch.Tensor:
        if not figure.is_cuda:
            return figure
        latest = figure.to("cpu", non_blocking=True), torch.cuda.Event()
        latest[1].record()
        value, copied = self._pending or latest
        self._pending = latest
        copied.synchronize()
        return value


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    bfloat16: bool

    def __post_init__(self) -> None:
        if self.device.type == "cuda":
            use_compiled_kernels()

    @classmethod
    def detect(cls, precision: str = "auto") -> "Runtime":
        device = torch.device("cuda" if gpu_works() else "cpu")
        return cls(device, has_native_bfloat16(device) if precision == "auto" else precision == "bfloat16")

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def place(self, module: Module) -> Module:
        module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return module

    def pixels(self, images: torch.Tensor) -> torch.Tensor:
        """8-bit images as floats from 0 to 1 on the device: the form that every network here takes."""
        return to_device(images, self.device).float() / 255
