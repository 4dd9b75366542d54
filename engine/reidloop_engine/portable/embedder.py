"""A whole embedder as a graph: from 8-bit `images` [N, H, W, 3] to unit `embeddings` [N, D]."""

from collections.abc import Mapping

from onnx import TensorProto, helper

from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.transformer import Transformer
from reidloop_engine.portable import dinov2, resnet
from reidloop_engine.portable.graph import Graph
from reidloop_engine.portable.layers import apply
from reidloop_engine.portable.resizing import resized

INPUT, OUTPUT = "images", "embeddings"


def to_onnx(embedder: Embedder, metadata: Mapping[str, str]) -> bytes:
    """A file of standard operators, which takes images of any size."""
    model = write_embedder(Graph(), embedder, any_size=True).with_weights()
    helper.set_model_props(model, dict(metadata))
    data: bytes = model.SerializeToString()
    return data


def write_embedder(graph: Graph, embedder: Embedder, *, any_size: bool) -> Graph:
    height, width, backbone = embedder.network.height, embedder.network.width, embedder.backbone
    planes = graph.op("Transpose", INPUT, perm=[0, 3, 1, 2])
    if any_size:
        pixels = resized(graph, planes, height, width)
    else:
        pixels = graph.op("Cast", planes, to=TensorProto.FLOAT)
    centred = graph.op("Sub", graph.op("Div", pixels, 255.0), embedder.normalize.mean)
    images = graph.op("Div", centred, embedder.normalize.std)
    if isinstance(backbone, Transformer):
        pooled = dinov2.class_token(graph, backbone, images)
    else:
        pooled = resnet.pooled(graph, backbone, images, height)
    graph.op("LpNormalization", apply(graph, embedder.neck, pooled), output=OUTPUT)

    size: list[str | int] = ["height", "width"] if any_size else [height, width]
    takes = helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["batch", *size, 3], "RGB, 0 to 255")
    gives = helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", embedder.dimension])
    graph.model.graph.input.append(takes)
    graph.model.graph.output.append(gives)
    return graph
