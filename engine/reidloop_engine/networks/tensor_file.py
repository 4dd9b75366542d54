"""Stored tensors: safetensors with a versioned description. Nothing is ever unpickled.

Torch is imported late, since a process that serves with ONNX Runtime reads models without it.
"""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy.typing as npt
import safetensors.numpy
from safetensors import SafetensorError

from reidloop_engine.errors import DivergedError, WeightsError
from reidloop_engine.recipes.schema import NetworkRecipe

if TYPE_CHECKING:
    import torch
    from torch import nn

FORMAT = 1
Tensors = dict[str, "torch.Tensor"]
Arrays = dict[str, npt.NDArray[Any]]
Loaded = TypeVar("Loaded")


class Model(Protocol):
    """An `Embedder` or a `StoredModel`."""

    network: NetworkRecipe

    def arrays(self) -> Arrays: ...


class StoredModel:
    def __init__(self, data: bytes) -> None:
        self._arrays, description = _parse("model", data, safetensors.numpy.load)
        self.network = NetworkRecipe(**description["network"])

    def arrays(self) -> Arrays:
        return self._arrays


def dump(kind: str, tensors: Mapping[str, "torch.Tensor"], **description: object) -> bytes:
    import safetensors.torch

    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    require_finite(*stored.values())
    header = json.dumps({"kind": kind, "format": FORMAT, **description})
    return safetensors.torch.save(stored, {"reidloop": header})


def parse(kind: str, data: bytes) -> tuple[Tensors, dict[str, Any]]:
    import safetensors.torch

    return _parse(kind, data, safetensors.torch.load)


def _parse(kind: str, data: bytes, load: Callable[[bytes], Loaded]) -> tuple[Loaded, dict[str, Any]]:
    try:
        tensors = load(data)
    except SafetensorError as error:
        raise WeightsError(f"The {kind} file is not valid safetensors ({error}).") from None
    description = json.loads(metadata(data).get("reidloop", "{}"))
    if description.get("kind") != kind:
        raise WeightsError(f"The file is not a reidloop {kind}.")
    if description["format"] > FORMAT:
        raise WeightsError(f"The {kind} file has format {description['format']}. Upgrade reidloop.")
    return tensors, description


def metadata(data: bytes) -> dict[str, str]:
    """The library reads it only from a named file, and these bytes never touch the disk."""
    return dict(json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__") or {})


def load_strictly(module: "nn.Module", tensors: Tensors, what: str) -> None:
    try:
        module.load_state_dict(tensors, strict=True)
    except RuntimeError as error:
        raise WeightsError(
            f"The weights of {what} do not fit. {' '.join(str(error).split())[:600]}"
        ) from None


def section(tensors: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def require_finite(*tensors: "torch.Tensor") -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise DivergedError(
            "Training reached values that are not finite, and they were not saved. "
            "Lower the recipe's learning rates, or set train.precision to float32."
        )
