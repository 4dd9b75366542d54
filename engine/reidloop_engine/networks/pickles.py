"""The tensors of a file from `torch.save`. Nothing that the file names is imported or run."""

import io
import re
import warnings
import zipfile

import torch

from reidloop_engine.errors import WeightsError
from reidloop_engine.networks.tensor_file import Tensors

LARGEST_BYTES = 2**30  # a ResNet-50 with its optimiser's state takes 300 MB
# The toolkits save a NumPy score beside the weights.
NUMPY = [
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    "numpy.dtype",
    "numpy.ndarray",
]


class _Ignored:
    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_tensors(data: bytes) -> Tensors:
    """The model's, without the optimiser's."""
    try:
        _require_small(data)
        stand_ins = torch.serialization.safe_globals([(_Ignored, name) for name in NUMPY])
        # Files from Python 2 need the encoding, which PyTorch uses though it warns that it does not.
        with stand_ins, warnings.catch_warnings(action="ignore"):
            saved = torch.load(io.BytesIO(data), "cpu", weights_only=True, encoding="latin1")
    except (WeightsError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        if named := re.search(r"GLOBAL (\S{1,200})", str(error)):
            raise WeightsError(
                f"The file holds the Python object {named[1]}, and no code from a file is run. "
                "Save the weights alone, with torch.save(model.state_dict(), path)."
            ) from None
        raise WeightsError("The file is no PyTorch checkpoint, or it is damaged. Check its format.") from None
    state = saved.get("state_dict", saved.get("model", saved)) if isinstance(saved, dict) else None
    items = state.items() if isinstance(state, dict) else ()
    if tensors := {str(name): tensor for name, tensor in items if isinstance(tensor, torch.Tensor)}:
        return tensors
    raise WeightsError("The checkpoint holds no model: no tensors under `state_dict`, `model` or at its top.")


def _require_small(data: bytes) -> None:
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > LARGEST_BYTES:
                raise WeightsError(f"The checkpoint unpacks to more than {LARGEST_BYTES:,} bytes.")
