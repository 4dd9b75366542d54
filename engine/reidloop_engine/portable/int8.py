"""Linear layers in 8 bits, for ONNX Runtime alone."""

import numpy as np
import onnx
from onnx import helper, parser

from reidloop_engine.portable.exporting import OPSET, Arrays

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
