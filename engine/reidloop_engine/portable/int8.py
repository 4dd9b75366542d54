"""Linear layers in 8 bits, for ONNX Runtime alone."""

import numpy as np
import torch
from onnx import helper
from torch import nn

from reidloop_engine.portable.graph import Graph, Value

CONTRIB = "com.microsoft"
STEP, ZERO = 1 / 127, np.array(128, np.uint8)


class Int8Graph(Graph):
    """Each token has a scale of its own. With ONNX Runtime's quantiser, a batch's images would share one."""

    def __init__(self) -> None:
        super().__init__()
        self.model.opset_import.append(helper.make_opsetid(CONTRIB, 1))

    def linear(self, layer: nn.Linear, rows: Value) -> Value:
        scales = STEP * layer.weight.abs().amax(1).clamp(min=1e-12)
        weights = (layer.weight.T / scales).round().to(torch.int8)
        largest = self.op("Max", self.op("ReduceMax", self.op("Abs", rows), [-1]), 1e-12)
        rounded = self.op("QuantizeLinear", self.op("Div", rows, largest), STEP, ZERO)
        product = self.op("MatMulIntegerToFloat", rounded, weights, STEP, scales, ZERO, domain=CONTRIB)
        return self.op("Add", self.op("Mul", product, largest), layer.bias)
