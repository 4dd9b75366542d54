"""Each kind of network in ONNX, with its weights put in, against PyTorch."""

import lzma
import os
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.images import decode, resized
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import TorchNetwork, embed
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.networks.transformer import BodyPooling
from reidloop_engine.onnx.export import lower, to_onnx, to_tracker_onnx
from reidloop_engine.onnx.graph import shipped_file
from reidloop_engine.onnx.session import OnnxNetwork, blur, onnxruntime
from reidloop_engine.recipes.named import DEFAULT
from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_engine.runtime import Runtime
from tests.support.graphs import exported

CPU = Runtime(torch.device("cpu"), bfloat16=False)
DINO = NetworkRecipe("facebook/dinov2-small", 56, 28, transformer_blocks=2, pooling="body")
SMALL, LARGE = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"
# Heights whose stripes overlap, and one with fewer rows than stripes.
NETWORKS = [
    DINO,
    replace(DINO, pooling="token"),
    NetworkRecipe(SMALL, 40, 24, head="pcb"),
    pytest.param(NetworkRecipe(SMALL, 72, 24, instance_norm=True, head="mgn"), marks=pytest.mark.slow),
    pytest.param(NetworkRecipe(LARGE, 32, 16), marks=pytest.mark.slow),
]
PEOPLE = [decode(GeneratedSite(0).photo(person)) for person in range(4)]


@torch.no_grad()
def as_if_trained(network):
    """What starts as the identity, or as a copy of another layer, would hide being left out or mixed up."""
    embedder, chance = Embedder.from_pretrained(network, Pretrained()), torch.Generator().manual_seed(0)
    for layer in embedder.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.InstanceNorm2d | BodyPooling):
            for tensor in layer.parameters():
                tensor += 0.02 * torch.randn(tensor.shape, generator=chance)
    embedder.neck.running_mean.normal_(0, 0.1, generator=chance)
    embedder.neck.running_var.uniform_(0.5, 2, generator=chance)
    return embedder


@pytest.fixture(scope="module")
def dino():
    return as_if_trained(DINO)


def test_the_graph_that_ships_is_the_default_networks():
    """If not, delete its file and run `make snapshots`."""
    graph, embedder = (
        lzma.decompress(shipped_file(DEFAULT.network).read_bytes()),
        as_if_trained(DEFAULT.network),
    )
    batch = np.concatenate([resized(image, DEFAULT.network) for image in PEOPLE])
    np.testing.assert_allclose(
        OnnxNetwork(graph, embedder)(batch), TorchNetwork(embedder, CPU)(batch), atol=1e-5
    )


@pytest.mark.parametrize("network", NETWORKS, ids=str)
def test_every_runtime_and_the_exported_file_give_pytorchs_vectors(network):
    embedder = as_if_trained(network)
    expected = embed(CPU.place(embedder), PEOPLE, CPU)
    assert np.abs(expected[0] - expected[1]).max() > 1e-2
    batch = np.concatenate([resized(image, network) for image in PEOPLE])
    for served in (OnnxNetwork(exported(network), embedder), TorchNetwork(embedder, CPU)):
        np.testing.assert_allclose(served(batch), expected, atol=2e-5)
    file = onnxruntime.InferenceSession(to_onnx(exported(network), embedder, {}))
    np.testing.assert_allclose(file.run(None, {"images": np.stack(PEOPLE)})[0], expected, atol=2e-5)

    for_trackers = to_tracker_onnx(exported(network), embedder, {})
    onnx.checker.check_model(for_trackers, full_check=True)
    model = onnx.shape_inference.infer_shapes(for_trackers)
    assert (model.ir_version, [(one.domain, one.version) for one in model.opset_import]) == (8, [("", 17)])
    types = {one.type.tensor_type.elem_type for one in model.graph.value_info}
    assert onnx.TensorProto.FLOAT in types
    assert onnx.TensorProto.DOUBLE not in types | {one.data_type for one in model.graph.initializer}
    file = onnxruntime.InferenceSession(for_trackers)
    assert [(one.type, one.shape) for one in (*file.get_inputs(), *file.get_outputs())] == [
        ("tensor(float)", ["batch", 3, network.height, network.width]),
        ("tensor(float)", ["batch", embedder.dimension]),
    ]
    normalised = np.float32((batch / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    vectors = file.run(None, {"images": normalised.transpose(0, 3, 1, 2)})[0]
    np.testing.assert_allclose(vectors, expected, atol=2e-5)


@pytest.mark.parametrize("network", NETWORKS[:3], ids=str)
def test_the_files_in_8_bits_are_small_and_standard_and_give_the_services_vectors(network):
    embedder, graph = as_if_trained(network), exported(network)
    batch = np.concatenate([resized(image, network) for image in PEOPLE])
    normalised = np.float32((batch / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    exact, served = TorchNetwork(embedder, CPU)(batch), OnnxNetwork(graph, embedder, int8=True)(batch)
    assert 0 < blur(served, exact) < 0.1
    for write, images in ((to_onnx, np.stack(PEOPLE)), (to_tracker_onnx, normalised.transpose(0, 3, 1, 2))):
        file = write(graph, embedder, {}, int8=True)
        assert len(file) < len(write(graph, embedder, {})) / 3
        onnx.checker.check_model(file, full_check=True)
        assert {node.domain for node in onnx.load_from_string(file).graph.node} == {""}
        (vectors,) = onnxruntime.InferenceSession(file).run(None, {"images": images})
        assert (vectors * exact).sum(1).min() > 0.99
        assert blur(vectors, exact) < 0.3, "an untrained network sees people much alike"
    assert file == to_tracker_onnx(graph, embedder, {}, int8=True)


def test_no_pair_of_8_bit_weights_overflows_on_a_processor_without_vnni(dino):
    model = onnx.load_from_string(to_onnx(exported(DINO), dino, {}, int8=True))
    stored = [one for one in model.graph.initializer if one.data_type == onnx.TensorProto.INT8]
    assert len(stored) == sum(isinstance(layer, nn.Linear) for layer in dino.modules())
    for matrix in (onnx.numpy_helper.to_array(one).astype(int) for one in stored):
        assert 255 * np.abs(matrix[::2] + matrix[1::2]).max() < 2**15


def test_an_operator_that_opset_17_would_read_otherwise_is_refused():
    model = onnx.load_from_string(exported(DINO))
    gelu = next(node for node in model.graph.node if node.op_type == "Gelu")
    gelu.attribute[0].s = b"tanh"
    with pytest.raises(NotImplementedError, match="Gelu"):
        lower(model)


def test_the_file_is_standard_onnx_and_resizes_as_pillow_does(dino):
    model = onnx.load_from_string(to_onnx(exported(DINO), dino, {}))
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert (model.ir_version, [(one.domain, one.version) for one in model.opset_import]) == (9, [("", 20)])
    assert [one.name for one in (*model.graph.input, *model.graph.output)] == ["images", "embeddings"]
    assert b".py" not in exported(DINO)
    (resizing,) = (node for node in model.graph.node if node.op_type == "Where")
    model.graph.output.add(name=resizing.output[0])
    session, chance = onnxruntime.InferenceSession(model.SerializeToString()), np.random.default_rng(0)
    edges = [(56, 28), (8, 8), (56, 99), (96, 48), (168, 84), (200, 100), (201, 100), (57, 9), (900, 400)]
    for height, width in [*edges, *chance.integers(8, 300, (30, 2))]:
        noise = chance.integers(256, size=(height, width, 3), dtype=np.uint8)
        ours = session.run(None, {"images": noise[None]})[1].transpose(0, 2, 3, 1)
        assert np.array_equal(ours, resized(Image.fromarray(noise), DINO)), (height, width)


@pytest.mark.parametrize("int8", [False, True])
def test_a_vector_does_not_depend_on_the_rest_of_its_batch(dino, int8):
    network = OnnxNetwork(exported(DINO), dino, int8=int8)
    extremes = [Image.new("RGB", (28, 56), colour) for colour in ("black", "white")]
    batch = np.concatenate([resized(image, DINO) for image in [*PEOPLE, *extremes]])
    together = network(batch)
    np.testing.assert_allclose(np.concatenate([network(one[None]) for one in batch]), together, atol=1e-6)
    exact = TorchNetwork(dino, CPU)(batch)
    assert (together * exact).sum(1).min() > 0.99
    assert (np.abs(together - exact).max() > 1e-4) == int8


def test_the_package_turns_telemetry_off():
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
