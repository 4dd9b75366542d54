"""A network's graph, from PyTorch's exporter.

The graph takes the weights as inputs, by their names in the stored model. So it holds nothing that was
learned, and one serves every version of a network.
"""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from reidloop_engine.errors import WeightsError
from reidloop_engine.networks.tensor_file import Arrays, Model, Tensors
from reidloop_engine.onnx import GRAPH_FORMAT
from reidloop_engine.recipes.schema import NetworkRecipe

if TYPE_CHECKING:
    import onnx

OPSET, IR_VERSION = 20, 9
IMAGES, PIXELS, EMBEDDINGS = "images", "pixels", "embeddings"


def export_graph(network: NetworkRecipe) -> bytes:
    """From what `Embedder.forward` takes to unit vectors.

    It holds the interpreter for many seconds and patches PyTorch meanwhile, so never call it while serving.
    """
    import torch  # A process that only runs graphs does without.

    from reidloop_engine.networks.embedder import Embedder
    from reidloop_engine.networks.transformer import use_plain_attention

    class UnitVectors(torch.nn.Module):
        def __init__(self, embedder: Embedder) -> None:
            super().__init__()
            self.embedder = embedder

        def forward(self, weights: Tensors, pixels: torch.Tensor) -> torch.Tensor:
            features = torch.func.functional_call(self.embedder, weights, pixels)
            return torch.nn.functional.normalize(features.embedding)

    with torch.random.fork_rng(devices=[]):
        embedder = Embedder(network)
    use_plain_attention(embedder)
    weights = {name: tensor for name, tensor in embedder.state_dict().items() if tensor.is_floating_point()}
    program = torch.onnx.export(
        UnitVectors(embedder).eval(),
        (weights, torch.zeros(2, 3, network.height, network.width)),
        input_names=[*weights, PIXELS],
        output_names=[EMBEDDINGS],
        dynamic_shapes=(dict.fromkeys(weights), {0: "batch"}),
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    graph.ClearField("value_info")
    for part in (graph, *graph.node, *graph.input, *graph.output):
        part.ClearField("metadata_props")  # stack traces, with the paths of this machine
    model.ir_version = IR_VERSION
    data: bytes = model.SerializeToString()
    return data


def shipped_file(network: NetworkRecipe) -> Path:
    """It exists for the default network alone, whose first start would otherwise wait for an export."""
    name = hashlib.sha256(repr((network, GRAPH_FORMAT)).encode()).hexdigest()[:12]
    return Path(__file__).with_name(f"{name}.onnx.xz")


def take_weights(model: "onnx.ModelProto", embedder: Model) -> Arrays:
    """Those that the graph names. They are its inputs no longer, so the caller must make them constants."""
    inputs = {one.name: one for one in model.graph.input}
    sides = {name: one.type.tensor_type.shape.dim for name, one in inputs.items()}
    weights = _fitting(embedder, {name: [side.dim_value for side in one] for name, one in sides.items()})
    for name in weights:
        model.graph.input.remove(inputs[name])
    return weights


def require_fit(graph: bytes, embedder: Model) -> None:
    """ONNX Runtime reads the graph, since it loads in a tenth of the time that onnx takes."""
    import onnxruntime

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    _fitting(embedder, {one.name: one.shape for one in session.get_inputs()})


def _fitting(embedder: Model, inputs: dict[str, list[int]]) -> Arrays:
    state, names = embedder.arrays(), [name for name in inputs if name not in (PIXELS, IMAGES)]
    for name in names:
        if name not in state or [*state[name].shape] != inputs[name]:
            raise WeightsError(f"The weights of the model do not fit. It needs {name}, of {inputs[name]}.")
    return {name: state[name] for name in names}
