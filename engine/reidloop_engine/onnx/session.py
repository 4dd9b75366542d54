"""Running an embedder in ONNX Runtime on the CPU, in full precision or in 8 bits."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, parser

from reidloop_engine.data.images import Pixels
from reidloop_engine.gpu import processor_flags, processor_threads
from reidloop_engine.networks.tensor_file import Arrays, Model
from reidloop_engine.onnx.graph import OPSET, PIXELS, take_weights
from reidloop_engine.search import Vectors

STEP = 1 / 127
# Each token has a scale of its own. With ONNX Runtime's quantiser, a batch's images would share one.
LINEAR = f"""
<domain: "int8", opset_import: ["": {OPSET}, "com.microsoft": 1]>
Linear (rows, weights, scales) => (product) {{
    step = Constant <value = float {{{STEP}}}> ()     zero = Constant <value = uint8 {{128}}> ()
    tiny = Constant <value = float {{1e-12}}> ()      last = Constant <value_ints = [-1]> ()
    sizes = Abs (rows)                              peak = ReduceMax (sizes, last)
    largest = Max (peak, tiny)                      shares = Div (rows, largest)
    rounded = QuantizeLinear (shares, step, zero)
    scaled = com.microsoft.MatMulIntegerToFloat (rounded, weights, step, scales, zero)
    product = Mul (scaled, largest)
}}
"""


# Linear layers in 8 bits, for ONNX Runtime alone.


def round_linear_layers(model: onnx.ModelProto, weights: Arrays) -> None:
    """Changes both. The exporter writes a linear layer as Gemm, or as MatMul with its transposed weight."""
    model.functions.append(parser.parse_function(LINEAR))
    model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in ("int8", "com.microsoft"))

    def linear(rows: str, name: str, product: str) -> onnx.NodeProto:
        scales = weights[f"{name}.scales"] = STEP * np.abs(weights[name]).max(1).clip(min=1e-12)
        weights[name] = np.ascontiguousarray((weights[name].T / scales).round().astype(np.int8))
        return helper.make_node("Linear", [rows, name, f"{name}.scales"], [product], domain="int8")

    nodes, transposed = [], {}
    for node in model.graph.node:
        if node.op_type == "Transpose" and node.input[0] in weights:
            transposed[node.output[0]] = node.input[0]
        elif node.op_type == "MatMul" and node.input[1] in transposed:
            nodes.append(linear(node.input[0], transposed[node.input[1]], node.output[0]))
        elif node.op_type == "Gemm":
            (rows, name, bias), unbiased = node.input, f"{node.output[0]}.unbiased"
            nodes += [linear(rows, name, unbiased), helper.make_node("Add", [unbiased, bias], node.output)]
        else:
            nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)


def session_options(*, may_overflow: bool = True) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = processor_threads()
    # A thread that spins while it waits takes its core from the requests, and from the thread it waits for.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if may_overflow and processor_flags().isdisjoint({"avx512_vnni", "avx_vnni"}):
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

    is_in_onnx = True

    def __init__(self, graph: bytes, embedder: Model, *, int8: bool = False) -> None:
        self.size, model, options = embedder.network, onnx.load_from_string(graph), session_options()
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
