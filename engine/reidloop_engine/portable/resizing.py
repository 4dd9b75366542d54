"""Pillow's bicubic resizing as ONNX operators, to the last bit.

ONNX's own `Resize` rounds a few pixels the other way, which moves a vector's components by up to 0.003.
"""

import numpy as np
from onnx import TensorProto

from reidloop_engine.portable.graph import Graph, Value

F64 = np.float64
FIXED_POINT = F64(2**22)  # Pillow's unit for a filter's weights
NEAR, FAR = (1.5, -2.5, 0, 1), (-0.5, 2.5, -4, 2)  # Keys' cubic, within one pixel and within two


def resized(graph: Graph, images: Value, height: int, width: int) -> Value:
    """From 8-bit [N, 3, any, any] to float32 [N, 3, height, width]."""
    rows, columns = (graph.op("Gather", graph.op("Shape", images), axis) for axis in (2, 3))
    down, across = _filter(graph, rows, height), graph.op("Transpose", _filter(graph, columns, width))

    def filtered(left: Value, right: Value) -> Value:
        nearest = graph.op("Floor", graph.op("Add", graph.op("MatMul", left, right), F64(0.5)))
        return graph.op("Clip", nearest, F64(0), F64(255))

    # Each side is rounded to 8 bits, so their order shows. Pillow chooses it by the image's shape.
    pixels = graph.op("Cast", images, to=TensorProto.DOUBLE)
    orders = filtered(filtered(down, pixels), across), filtered(down, filtered(pixels, across))
    bar = graph.op("Max", graph.op("Mul", graph.op("Sub", columns, width), 2), 0)
    rows_first = graph.op("Greater", graph.op("Sub", rows, height), bar)
    return graph.op("Where", rows_first, *(graph.op("Cast", one, to=TensorProto.FLOAT) for one in orders))


def _filter(graph: Graph, length: Value, target: int) -> Value:
    """[target, length]: each old pixel's weight in each new one."""
    end = graph.op("Cast", length, to=TensorProto.DOUBLE)
    scale = graph.op("Div", end, F64(target))
    centres = graph.op("Mul", np.arange(target)[:, None] + 0.5, scale)
    offsets = graph.op("Sub", graph.op("Range", F64(0.5), end, F64(1)), centres)
    distances = graph.op("Div", graph.op("Abs", offsets), graph.op("Max", scale, F64(1)))
    near = _cubic(graph, NEAR, graph.op("Min", distances, F64(1)))  # each piece is 0 where it is cut off
    weights = graph.op("Add", near, _cubic(graph, FAR, graph.op("Clip", distances, F64(1), F64(2))))
    shares = graph.op("Div", weights, graph.op("ReduceSum", weights, [1]))
    return graph.op("Div", graph.op("Round", graph.op("Mul", shares, FIXED_POINT)), FIXED_POINT)


def _cubic(graph: Graph, coefficients: tuple[float, ...], x: Value) -> Value:
    total = graph.op("Identity", F64(coefficients[0]))
    for coefficient in coefficients[1:]:
        total = graph.op("Add", graph.op("Mul", total, x), F64(coefficient))
    return total
