"""Exporting a version as an ONNX file of standard operators, for any runtime or for a tracker."""

import math
from collections.abc import Mapping
from statistics import fmean
from string import Template

import numpy as np
import onnx
from onnx import compose, defs, helper, inliner, numpy_helper, parser

from reidloop_engine.networks.tensor_file import Arrays, Model
from reidloop_engine.onnx.graph import IMAGES, IR_VERSION, OPSET, PIXELS, take_weights
from reidloop_engine.recipes.backbones import IMAGENET_MEAN, IMAGENET_STD

# Each side is rounded to 8 bits, so their order shows. Pillow chooses it by the image's shape.
# `Filter` gives each old pixel's weight in each new one: Keys' cubic, in Pillow's units of 2 ** -22.
RESIZING = Template("""
<ir_version: $ir_version, opset_import: ["": $opset, "pillow": 1]>
resizing (uint8[batch, height, width, 3] images) => (float[batch, 3, $height, $width] resized)
<double high = {$height}, double wide = {$width}, double zero = {0}, float white = {255}> {
    doubles = Cast <to = 11> (images)           planes = Transpose <perm = [0, 3, 1, 2]> (doubles)
    old_height = Shape <start = 2, end = 3> (planes)
    old_width = Shape <start = 3> (planes)
    rows, down = pillow.Filter (old_height, high)
    columns, sideways = pillow.Filter (old_width, wide)
    across = Transpose (sideways)
    shorter = pillow.Apply (down, planes)       rows_first = pillow.Apply (shorter, across)
    narrower = pillow.Apply (planes, across)    columns_first = pillow.Apply (down, narrower)
    lost_rows = Sub (rows, high)                lost_columns = Sub (columns, wide)
    twice = Add (lost_columns, lost_columns)    bar = Max (twice, zero)
    is_tall = Greater (lost_rows, bar)
    one_way = Cast <to = 1> (rows_first)        other_way = Cast <to = 1> (columns_first)
    chosen = Where (is_tall, one_way, other_way)
    resized = Div (chosen, white)
}

<domain: "pillow", opset_import: ["": $opset]>
Apply (left, right) => (clipped) {
    half = Constant <value = double {0.5}> ()   black = Constant <value = double {0}> ()
    white = Constant <value = double {255}> ()
    product = MatMul (left, right)              raised = Add (product, half)
    nearest = Floor (raised)                    clipped = Clip (nearest, black, white)
}

<domain: "pillow", opset_import: ["": $opset]>
Filter (shape, target) => (length, filter) {
    half = Constant <value = double {0.5}> ()   one = Constant <value = double {1}> ()
    two = Constant <value = double {2}> ()      four = Constant <value = double {4}> ()
    unit = Constant <value = double {4194304}> ()
    columns = Constant <value_ints = [1]> ()
    whole = Squeeze (shape)                     length = Cast <to = 11> (whole)
    old = Range (half, length, one)             new = Range (half, target, one)
    scale = Div (length, target)                support = Max (scale, one)
    upright = Unsqueeze (new, columns)          centres = Mul (upright, scale)
    offsets = Sub (old, centres)                lengths = Abs (offsets)
    distances = Div (lengths, support)
    one_and_a_half = Add (one, half)            two_and_a_half = Add (two, half)
    near = Min (distances, one)                 # ((1.5 x - 2.5) x) x + 1, which is 0 from 1 on
    n1 = Mul (one_and_a_half, near)             n2 = Sub (n1, two_and_a_half)
    n3 = Mul (n2, near)    n4 = Mul (n3, near)  inner = Add (n4, one)
    far = Clip (distances, one, two)            # ((2.5 - 0.5 x) x - 4) x + 2, which is 0 at both ends
    f1 = Mul (half, far)   f2 = Sub (two_and_a_half, f1)
    f3 = Mul (f2, far)     f4 = Sub (f3, four)  f5 = Mul (f4, far)    outer = Add (f5, two)
    weights = Add (inner, outer)                total = ReduceSum (weights, columns)
    shares = Div (weights, total)               units = Mul (shares, unit)
    rounded = Round (units)                     filter = Div (rounded, unit)
}
""")

LOWER_OPSET, LOWER_IR_VERSION = 17, 8
ONLY_GAINED_TYPES = {"Cast", "Constant", "ConstantOfShape", "Identity", "Reshape", "Shape"}
REDUCTIONS = {"ReduceL2", "ReduceMax", "ReduceMean"}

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


def _as_file(model: onnx.ModelProto, weights: Arrays, metadata: Mapping[str, str]) -> bytes:
    read = {name for node in model.graph.node for name in node.input}
    for name, array in weights.items():
        if name in read:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    helper.set_model_props(model, dict(metadata))
    data: bytes = model.SerializeToString()
    return data


def _weights(model: onnx.ModelProto, graph: bytes, embedder: Model, *, int8: bool) -> Arrays:
    weights = take_weights(model, embedder)
    if int8:
        from reidloop_engine.onnx.session import Probe, put_in_8_bits  # Only this needs ONNX Runtime.

        put_in_8_bits(model, weights, Probe(graph, embedder))
    return weights


# Pillow's bicubic resizing, to the last bit, so that an exported file takes images of any size. ONNX's own
# `Resize` rounds a few pixels the other way, which moves a vector's components by up to 0.003. No network's
# code is repeated here, so it is written in ONNX's text syntax and costs no export.


def resizing(height: int, width: int, *, exact: bool = True) -> onnx.ModelProto:
    """From 8-bit `images` [N, any, any, 3] to what `Embedder.forward` takes."""
    text = RESIZING.substitute(ir_version=IR_VERSION, opset=OPSET, height=height, width=width)
    if not exact:  # A rare pixel is then one grey level off, which a network in 8 bits cannot tell.
        text = text.replace("double ", "float ").replace("<to = 11>", "<to = 1>")
    model = inliner.inline_local_functions(parser.parse_model(text))
    del model.opset_import[1:]
    # With a prefix, no name can meet one of the exporter's.
    return compose.add_prefix(model, "resizing.", rename_inputs=False)


def to_onnx(graph: bytes, embedder: Model, metadata: Mapping[str, str], *, int8: bool = False) -> bytes:
    """From 8-bit `images` [N, H, W, 3] of any size to unit `embeddings` [N, D]."""
    first = resizing(embedder.network.height, embedder.network.width, exact=not int8)
    network = onnx.load_from_string(graph)
    joint = first.graph.output[0].name, PIXELS
    model = compose.merge_models(first, network, [joint], name="embedder", producer_name="reidloop")
    return _as_file(model, _weights(model, graph, embedder, int8=int8), metadata)


# A stored graph in opset 17, which older runtimes read, without exporting the network again. onnx's own
# converter has no way back for Gelu.


def lower(model: onnx.ModelProto) -> None:
    """Changes it. An operator that has no rule here is refused, so that no file computes something else."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "Gelu" and _option(node, "approximate") in (None, b"none"):
            nodes += _gelu(node)
        elif node.op_type in REDUCTIONS and node.input[-1] in constants:
            axes = numpy_helper.to_array(constants[node.input[1]]).ravel().tolist()
            options = {"axes": axes, "keepdims": _option(node, "keepdims", 1)}
            nodes.append(helper.make_node(node.op_type, node.input[:1], node.output, node.name, **options))
        elif _means_the_same(node):
            nodes.append(node)
        else:
            raise NotImplementedError(f"{node.op_type} has no rule for opset {LOWER_OPSET}")
    read = {name for node in nodes for name in node.input}
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.ClearField("initializer")
    graph.initializer.extend(tensor for name, tensor in constants.items() if name in read)
    model.ClearField("opset_import")
    model.opset_import.add(domain="", version=LOWER_OPSET)
    model.ir_version = LOWER_IR_VERSION


def _means_the_same(node: onnx.NodeProto) -> bool:
    if node.op_type == "AveragePool":
        return _option(node, "dilations") is None  # which is all that it gained
    is_older = defs.get_schema(node.op_type, OPSET).since_version <= LOWER_OPSET
    return is_older or node.op_type in ONLY_GAINED_TYPES


def _option(node: onnx.NodeProto, name: str, default: int | None = None) -> object:
    return next((helper.get_attribute_value(one) for one in node.attribute if one.name == name), default)


def _gelu(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """x (1 + erf(x / √2)) / 2, in the order that runtimes recognise and fuse."""
    (x,), (y,) = node.input, node.output
    numbers = {f"{y}.root": math.sqrt(2), f"{y}.one": 1, f"{y}.half": 0.5}
    return [
        *(
            helper.make_node(
                "Constant", [], [name], value=numpy_helper.from_array(np.array(value, np.float32))
            )
            for name, value in numbers.items()
        ),
        helper.make_node("Div", [x, f"{y}.root"], [f"{y}.scaled"]),
        helper.make_node("Erf", [f"{y}.scaled"], [f"{y}.erf"]),
        helper.make_node("Add", [f"{y}.erf", f"{y}.one"], [f"{y}.gate"]),
        helper.make_node("Mul", [x, f"{y}.gate"], [f"{y}.twice"]),
        helper.make_node("Mul", [f"{y}.twice", f"{y}.half"], [y]),
    ]


# A version as trackers such as BoxMOT and DeepStream expect an appearance model.


def to_tracker_onnx(
    graph: bytes, embedder: Model, metadata: Mapping[str, str], *, int8: bool = False
) -> bytes:
    """From float `images` [N, 3, H, W], normalised as for ImageNet, to unit `embeddings` [N, D]."""
    model = onnx.load_from_string(graph)
    lower(model)
    constants = _weights(model, graph, embedder, int8=int8)
    # The caller's normalisation is undone, since the network has its own, which may be another.
    for name, colour in (("caller.std", IMAGENET_STD), ("caller.mean", IMAGENET_MEAN)):
        constants[name] = np.array(colour, np.float32).reshape(1, 3, 1, 1)
    model.graph.input[0].name = IMAGES
    model.graph.node.insert(0, helper.make_node("Mul", [IMAGES, "caller.std"], ["caller.centred"]))
    model.graph.node.insert(1, helper.make_node("Add", ["caller.centred", "caller.mean"], [PIXELS]))
    model.graph.name, model.producer_name, model.producer_version = "embedder", "reidloop", ""
    return _as_file(model, constants, metadata)


def deepstream_settings(embedder: Model, file: str) -> str:
    """DeepStream has one scale for all channels, so it gets the mean of ImageNet's three deviations."""
    return DEEPSTREAM.format(
        file=file,
        dimension=embedder.network.dimension,
        height=embedder.network.height,
        width=embedder.network.width,
        offsets=[round(255 * mean, 3) for mean in IMAGENET_MEAN],
        scale=1 / (255 * fmean(IMAGENET_STD)),
    )
