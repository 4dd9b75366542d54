"""Writing an ONNX graph, one operator at a time.

`torch.onnx.export` traces for many seconds under the interpreter's lock, which an API process cannot spare.
"""

from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

OPSET, IR_VERSION = 20, 9
INLINE_BYTES = 1024  # shapes and axes must be in the graph itself
Value = str  # the name of a tensor in the graph
Operand = Value | torch.Tensor | npt.NDArray[Any] | list[int] | int | float | None


class Graph:
    """The weights stay outside `model`, since protobuf copies under the interpreter's lock."""

    def __init__(self) -> None:
        self.weights: dict[Value, npt.NDArray[Any]] = {}
        self.model = helper.make_model(
            onnx.GraphProto(name="embedder"),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="reidloop",
        )

    def op(self, kind: str, *operands: Operand, output: Value | None = None, **attributes: Any) -> Value:
        nodes = self.model.graph.node
        output = output or f"{kind}_{len(nodes)}"
        nodes.append(helper.make_node(kind, [*map(self._value, operands)], [output], **attributes))
        return output

    def linear(self, layer: nn.Linear, rows: Value) -> Value:
        product = self.op("MatMul", rows, layer.weight.T)
        return product if layer.bias is None else self.op("Add", product, layer.bias)

    def with_weights(self) -> onnx.ModelProto:
        whole = onnx.ModelProto()
        whole.CopyFrom(self.model)
        for constant in whole.graph.initializer:
            if constant.name in self.weights:
                constant.CopyFrom(numpy_helper.from_array(self.weights[constant.name], constant.name))
        return whole

    def _value(self, operand: Operand) -> Value:
        if operand is None or isinstance(operand, Value):
            return operand or ""
        if isinstance(operand, torch.Tensor):
            operand = operand.detach().contiguous().numpy()
        array = np.asarray(operand, np.float32 if type(operand) is float else None)
        constants = self.model.graph.initializer
        name = f"constant_{len(constants)}"
        if array.nbytes <= INLINE_BYTES:
            constants.append(numpy_helper.from_array(array, name))
        else:
            self.weights[name] = array
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            outside = constants.add(name=name, data_type=kind, dims=array.shape)
            outside.data_location = TensorProto.EXTERNAL
            outside.external_data.add(key="location", value=name)
        return name
