"""A stored graph in opset 17, which older runtimes read, without exporting the network again.

onnx's own converter has no way back for Gelu.
"""

import math

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from reidloop_engine.portable.exporting import OPSET

LOWER_OPSET, LOWER_IR_VERSION = 17, 8
ONLY_GAINED_TYPES = {"Cast", "Constant", "ConstantOfShape", "Identity", "Reshape", "Shape"}
REDUCTIONS = {"ReduceL2", "ReduceMax", "ReduceMean"}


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
