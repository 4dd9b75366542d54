"""A network's graph, from PyTorch's exporter.

The graph takes the weights as inputs, by their names in the stored model. So it holds nothing that was
learned, and one serves every version of a network.
"""

import onnx

from reidloop_engine.errors import WeightsError
from reidloop_engine.networks.tensor_file import Arrays, Model, Tensors
from reidloop_engine.recipes.schema import NetworkRecipe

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


def take_weights(model: onnx.ModelProto, embedder: Model) -> Arrays:
    """Those that the graph names. They are its inputs no longer, so the caller must make them constants."""
    state, weights = embedder.arrays(), {}
    for one in [one for one in model.graph.input if one.name not in (PIXELS, IMAGES)]:
        shape = tuple(side.dim_value for side in one.type.tensor_type.shape.dim)
        if one.name not in state or state[one.name].shape != shape:
            raise WeightsError(f"The weights of the model do not fit. It needs {one.name}, of shape {shape}.")
        weights[one.name] = state[one.name]
        model.graph.input.remove(one)
    return weights
