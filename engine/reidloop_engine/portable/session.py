"""Running an embedder in ONNX Runtime, on the CPU."""

import numpy as np
import onnx
import onnxruntime
import torch

from reidloop_engine.index import Vectors
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import Pixels
from reidloop_engine.portable.exporting import PIXELS, Arrays, take_weights
from reidloop_engine.portable.int8 import round_linear_layers


def _options() -> onnxruntime.SessionOptions:
    options, capabilities = onnxruntime.SessionOptions(), torch.cpu.get_capabilities()
    options.intra_op_num_threads = torch.get_num_threads()
    # A thread that spins while it waits takes its core from the requests, and from the thread it waits for.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not (capabilities.get("avx512_vnni") or capabilities.get("avx_vnni")):
        # Here the faster 8-bit kernel saturates, and would disagree with other hosts.
        options.add_session_config_entry("session.x64quantprecision", "1")
    return options


def _declare_outside(model: onnx.ModelProto, weights: Arrays) -> None:
    """The weights stay outside `model`, since protobuf copies under the interpreter's lock."""
    for name, array in weights.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        outside = model.graph.initializer.add(name=name, data_type=kind, dims=array.shape)
        outside.data_location = onnx.TensorProto.EXTERNAL
        outside.external_data.add(key="location", value=name)


class OnnxNetwork:
    """A ResNet stays in float32 even with `int8`: its work is in convolutions."""

    def __init__(self, graph: bytes, embedder: Embedder, *, int8: bool = False) -> None:
        self.size, model, options = embedder.network, onnx.load_from_string(graph), _options()
        weights = take_weights(model, embedder)
        if int8 and self.size.is_transformer:
            round_linear_layers(model, weights)
        _declare_outside(model, weights)
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
        options.add_external_initializers([*weights], values)
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )

    def __call__(self, images: Pixels) -> Vectors:
        pixels = images.transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255
        vectors: Vectors = self._session.run(None, {PIXELS: pixels})[0]
        return vectors
