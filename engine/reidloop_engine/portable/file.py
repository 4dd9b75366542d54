"""A version as an ONNX file of standard operators."""

from collections.abc import Mapping

import onnx
from onnx import compose, helper, numpy_helper

from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.portable.exporting import PIXELS, take_weights
from reidloop_engine.portable.resizing import resizing


def to_onnx(graph: bytes, embedder: Embedder, metadata: Mapping[str, str]) -> bytes:
    """From 8-bit `images` [N, H, W, 3] of any size to unit `embeddings` [N, D]."""
    first, network = resizing(embedder.network.height, embedder.network.width), onnx.load_from_string(graph)
    joint = first.graph.output[0].name, PIXELS
    model = compose.merge_models(first, network, [joint], name="embedder", producer_name="reidloop")
    for name, array in take_weights(model, embedder).items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    helper.set_model_props(model, dict(metadata))
    data: bytes = model.SerializeToString()
    return data
