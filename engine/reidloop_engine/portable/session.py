"""Running an embedder in ONNX Runtime, on the CPU."""

import onnxruntime
import torch

from reidloop_engine.index import Vectors
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import Pixels
from reidloop_engine.portable.embedder import INPUT, write_embedder
from reidloop_engine.portable.graph import Graph
from reidloop_engine.portable.int8 import Int8Graph


def _options() -> onnxruntime.SessionOptions:
    options, capabilities = onnxruntime.SessionOptions(), torch.cpu.get_capabilities()
    options.intra_op_num_threads = torch.get_num_threads()
    # A thread that spins while it waits takes its core from the requests, and from the thread it waits for.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not (capabilities.get("avx512_vnni") or capabilities.get("avx_vnni")):
        # Here the faster 8-bit kernel saturates, and would disagree with other hosts.
        options.add_session_config_entry("session.x64quantprecision", "1")
    return options


class OnnxNetwork:
    """A ResNet stays in float32 even with `int8`: its work is in convolutions."""

    def __init__(self, embedder: Embedder, *, int8: bool = False) -> None:
        self.size = embedder.network
        graph = Int8Graph() if int8 and self.size.is_transformer else Graph()
        write_embedder(graph, embedder, any_size=False)
        options = _options()
        weights = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in graph.weights.values()]
        options.add_external_initializers([*graph.weights], weights)
        self._session = onnxruntime.InferenceSession(
            graph.model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )

    def __call__(self, images: Pixels) -> Vectors:
        vectors: Vectors = self._session.run(None, {INPUT: images})[0]
        return vectors
