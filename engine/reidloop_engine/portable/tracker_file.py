"""A version as trackers such as BoxMOT and DeepStream expect an appearance model."""

from collections.abc import Mapping
from statistics import fmean

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.portable.exporting import PIXELS, take_weights
from reidloop_engine.portable.lowering import lower
from reidloop_engine.recipes.backbones import IMAGENET_MEAN, IMAGENET_STD

IMAGES = "images"
DEEPSTREAM = """\
# The ReID section of a DeepStream tracker's configuration, such as config_tracker_NvDCF_accuracy.yml.
# Give both files their whole paths. Delete the engine file whenever the ONNX file changes.
ReID:
  reidType: 2  # 1 for NvDeepSORT
  onnxFile: "{file}"
  modelEngineFile: "{file}_b32_gpu0_fp32.engine"
  batchSize: 32
  workspaceSize: 1000
  networkMode: 0  # float32
  reidFeatureSize: {dimension}
  reidHistorySize: 100
  inferDims: [3, {height}, {width}]
  inputOrder: 0  # NCHW
  colorFormat: 0  # RGB
  offsets: {offsets}
  netScaleFactor: {scale:.8f}
  keepAspc: 0  # the model learned from stretched crops
  addFeatureNormalization: 1
"""


def to_tracker_onnx(graph: bytes, embedder: Embedder, metadata: Mapping[str, str]) -> bytes:
    """From float `images` [N, 3, H, W], normalised as for ImageNet, to unit `embeddings` [N, D]."""
    model = onnx.load_from_string(graph)
    lower(model)
    constants = take_weights(model, embedder)
    # The caller's normalisation is undone, since the network has its own, which may be another.
    for name, colour in (("caller.std", IMAGENET_STD), ("caller.mean", IMAGENET_MEAN)):
        constants[name] = np.array(colour, np.float32).reshape(1, 3, 1, 1)
    model.graph.input[0].name = IMAGES
    model.graph.node.insert(0, helper.make_node("Mul", [IMAGES, "caller.std"], ["caller.centred"]))
    model.graph.node.insert(1, helper.make_node("Add", ["caller.centred", "caller.mean"], [PIXELS]))
    read = {name for node in model.graph.node for name in node.input}
    for name, array in constants.items():
        if name in read:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    model.graph.name, model.producer_name, model.producer_version = "embedder", "reidloop", ""
    helper.set_model_props(model, dict(metadata))
    data: bytes = model.SerializeToString()
    return data


def deepstream_settings(embedder: Embedder, file: str) -> str:
    """DeepStream has one scale for all channels, so it gets the mean of ImageNet's three deviations."""
    return DEEPSTREAM.format(
        file=file,
        dimension=embedder.dimension,
        height=embedder.network.height,
        width=embedder.network.width,
        offsets=[round(255 * mean, 3) for mean in IMAGENET_MEAN],
        scale=1 / (255 * fmean(IMAGENET_STD)),
    )
