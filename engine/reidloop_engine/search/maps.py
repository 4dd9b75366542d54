"""An affine map between two versions' embeddings, and the stored pair of them. It needs no torch.

With a map, a gallery needs no images to follow a new version.
"""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from reidloop_engine.errors import WeightsError
from reidloop_engine.search import Vectors, unit_rows

FORMAT = 1


@dataclass(frozen=True)
class VectorMap:
    weights: Vectors  # [source size, target size]
    offset: Vectors

    def __call__(self, vectors: Vectors) -> Vectors:
        """Of unit length, like the target's own vectors, so that both kinds rank in one list."""
        return unit_rows(vectors @ self.weights + self.offset)


@dataclass(frozen=True)
class MapPair:
    forward: VectorMap  # from the old embedding to the new
    backward: VectorMap

    def to_bytes(self) -> bytes:
        tensors = {"format": np.array(FORMAT)}
        for name, one in (("forward", self.forward), ("backward", self.backward)):
            tensors |= {f"{name}.weights": np.ascontiguousarray(one.weights), f"{name}.offset": one.offset}
        return safetensors.numpy.save(tensors)

    @classmethod
    def from_bytes(cls, data: bytes) -> "MapPair":
        tensors = safetensors.numpy.load(data)
        if tensors["format"] > FORMAT:
            raise WeightsError(f"The maps file has format {tensors['format']}. Upgrade reidloop.")
        return cls(
            *(
                VectorMap(tensors[f"{name}.weights"], tensors[f"{name}.offset"])
                for name in ("forward", "backward")
            )
        )
