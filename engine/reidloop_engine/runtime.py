"""Where networks run, and at what precision."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import nn

Module = TypeVar("Module", bound=nn.Module)


def has_native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 runs without complaint, and some thirty times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    bfloat16: bool

    @classmethod
    def detect(cls, precision: str = "auto") -> "Runtime":
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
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
        return images.to(self.device, non_blocking=True).float() / 255
