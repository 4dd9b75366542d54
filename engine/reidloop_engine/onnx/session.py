"""Running an embedder in ONNX Runtime on the CPU, in full precision or in 8 bits."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import onnx
import onnxruntime
from onnx import NodeProto, TensorProto, helper
from PIL import Image

from reidloop_engine.data.images import Pixels, decode, resized
from reidloop_engine.drawing.people import drawn_strangers
from reidloop_engine.gpu import processor_threads
from reidloop_engine.networks.tensor_file import Arrays, Model
from reidloop_engine.onnx.graph import PIXELS, take_weights
from reidloop_engine.search import Vectors

PROBES = 8
MOST_BLUR = 0.002  # With more, 8 bits may cost over 0.3 mAP. `benchmarks.search.runtimes` shows both figures.
LARGEST_WEIGHT = 127
LARGE_ACTIVATION = 6  # Below it, evening out a GELU's many columns is not worth its time.


def session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = processor_threads()
    # A thread that spins while it waits takes its core from the requests, and from the thread it waits for.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _session(
    model: onnx.ModelProto, weights: Arrays, options: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    """The weights stay outside `model`, since protobuf copies under the interpreter's lock."""
    for name, array in weights.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        outside = model.graph.initializer.add(name=name, data_type=kind, dims=array.shape)
        outside.data_location = TensorProto.EXTERNAL
        outside.external_data.add(key="location", value=name)
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
    options.add_external_initializers([*weights], values)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )


def _planes(images: Pixels) -> Vectors:
    return images.transpose(0, 3, 1, 2).astype(np.float32, order="C") / np.float32(255)


class OnnxNetwork:
    """In 8 bits each image has a run and a core to itself, so its vector does not depend on its batch."""

    is_in_onnx = True

    def __init__(self, graph: bytes, embedder: Model, *, int8: bool = False) -> None:
        self.size, self.int8 = embedder.network, int8
        model, options = onnx.load_from_string(graph), session_options()
        weights = take_weights(model, embedder)
        self._cores = ThreadPoolExecutor(processor_threads(), "image")
        if probe := Probe(graph, embedder) if int8 else None:
            put_in_8_bits(model, weights, probe)
            options.intra_op_num_threads = 1
        self._session = _session(model, weights, options)
        self.blur = blur(self(probe.images), probe.vectors) if probe else 0.0

    def __call__(self, images: Pixels) -> Vectors:
        if self.int8 and len(images) > 1:
            return np.concatenate([*self._cores.map(self._run, _planes(images)[:, None])])
        return self._run(_planes(images))

    def _run(self, pixels: Vectors) -> Vectors:
        vectors: Vectors = self._session.run(None, {PIXELS: pixels})[0]
        return vectors


def blur(rounded: Vectors, exact: Vectors) -> float:
    """How far rounding moves a vector, as a share of how far two people lie apart, in squared distances."""
    apart = 2 * exact.var(0, ddof=1).sum()
    return float(np.square(rounded - exact).sum(1).mean() / max(apart, 1e-12))


# A network in 8 bits, in standard operators. The exported files and the service's own runtime share it.


@cache
def _drawn_people() -> list[Image.Image]:
    people = drawn_strangers([0], PROBES)
    return [decode(people.read(one)) for one in range(PROBES)]


class Probe:
    """What a network computes for a few drawn people. They are nobody, so it can shape an export."""

    def __init__(self, graph: bytes, embedder: Model) -> None:
        self.network = embedder.network
        self.images = np.concatenate([resized(one, self.network) for one in _drawn_people()])
        model, options = onnx.load_from_string(graph), session_options()
        weights = take_weights(model, embedder)
        layers = [*_linear_layers(model.graph, weights).values()]
        model.graph.output.extend(onnx.ValueInfoProto(name=rows) for rows, _ in layers)
        options.enable_cpu_mem_arena = False  # An arena would grow to twice what one run needs.
        session, peaks, vectors = _session(model, weights, options), [], []
        for pixels in _planes(self.images)[:, None]:
            vector, *inputs = session.run(None, {PIXELS: pixels})
            peaks.append([np.abs(rows).reshape(-1, rows.shape[-1]).max(0) for rows in inputs])
            vectors.append(vector)
        self.vectors = np.concatenate(vectors)
        # The largest size in each column of a linear layer's input.
        self.peaks = {rows: np.max(own, 0) for (rows, _), *own in zip(layers, *peaks, strict=True)}


def put_in_8_bits(model: onnx.ModelProto, weights: Arrays, probe: Probe) -> None:
    """Changes the first two. A transformer gets smaller and faster, and a ResNet only smaller."""
    graph = model.graph
    if probe.network.is_transformer:
        nodes = list(_round_linear_layers(graph, weights, probe))
    else:
        nodes = list(_round_convolutions(graph, weights))
    graph.ClearField("node")
    graph.node.extend(nodes)


def _linear_layers(graph: onnx.GraphProto, weights: Arrays) -> dict[str, tuple[str, str]]:
    """The names of each one's input and weight, by that of its output.

    The exporter writes a linear layer as Gemm, or as MatMul with its transposed weight.
    """
    weight_of = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Transpose"}
    return {
        node.output[0]: (node.input[0], name)
        for node in graph.node
        if node.op_type in ("Gemm", "MatMul")
        and (name := weight_of.get(node.input[1], node.input[1])) in weights
    }


def _round_linear_layers(graph: onnx.GraphProto, weights: Arrays, probe: Probe) -> Iterator[NodeProto]:
    layers = _linear_layers(graph, weights)
    makers = {name: node for node in graph.node for name in node.output}
    readers = Counter(name for node in graph.node for name in node.input)
    for node in graph.node:
        if (y := node.output[0]) not in layers:
            if not (node.op_type == "Transpose" and node.input[0] in weights):
                yield node
            continue
        rows, name = layers[y]
        maker = makers[rows]
        if (factors := _evening(maker, probe.peaks[rows], weights[name])) is not None:
            weights[name] = weights[name] * factors
            if maker.op_type == "LayerNormalization" and readers[rows] == 1:
                weights |= {own: weights[own] / factors for own in maker.input[1:]}
            else:
                weights[f"{name}.evening"] = 1 / factors
                yield helper.make_node("Mul", [rows, f"{name}.evening"], [f"{y}.even"])
                rows = f"{y}.even"
        if node.op_type == "Gemm":
            yield from _product(weights, rows, name, f"{y}.unbiased")
            yield helper.make_node("Add", [f"{y}.unbiased", node.input[2]], [y])
        else:
            yield from _product(weights, rows, name, y)


def _evening(maker: NodeProto, peaks: Vectors, matrix: Vectors) -> Vectors | None:
    """A few of an input's columns dwarf the rest. The weights take on half of that, as in SmoothQuant."""
    if maker.op_type == "Gelu":
        if peaks.max() < LARGE_ACTIVATION:
            return None
        peaks = peaks.clip(min=np.median(peaks))  # Many columns are silent for so few people.
    spread = np.sqrt(np.square(matrix).mean(0)).clip(min=1e-6)
    # The factors are coarse, so that the last bits of a processor's floats seldom show in an export.
    factors: Vectors = 2 ** (np.log2(peaks.clip(min=1e-3) / spread).round() / 2)
    return factors


def _product(weights: Arrays, rows: str, name: str, y: str) -> Iterator[NodeProto]:
    """Runtimes recognise these nodes and fuse them. All the rows of one run share a scale."""
    matrix = weights[name]
    # A processor without VNNI adds two neighbours' products in 16 bits, so their sum has to fit as well.
    largest = np.maximum(np.abs(matrix).max(1), np.abs(matrix[:, ::2] + matrix[:, 1::2]).max(1))
    _round(weights, name, largest[:, None])
    weights[name], weights[f"{name}.steps"] = weights[name].T.copy(), weights[f"{name}.steps"].ravel()
    yield helper.make_node("DynamicQuantizeLinear", [rows], [f"{y}.rows", f"{y}.step", f"{y}.zero"])
    yield helper.make_node("MatMulInteger", [f"{y}.rows", name, f"{y}.zero"], [f"{y}.whole"])
    yield helper.make_node("Cast", [f"{y}.whole"], [f"{y}.float"], to=TensorProto.FLOAT)
    yield helper.make_node("Mul", [f"{y}.step", f"{name}.steps"], [f"{y}.steps"])
    yield helper.make_node("Mul", [f"{y}.float", f"{y}.steps"], [y])


def _round_convolutions(graph: onnx.GraphProto, weights: Arrays) -> Iterator[NodeProto]:
    """A runtime makes floats of the weights again as it loads them."""
    for node in graph.node:
        if node.op_type == "Conv" and (name := node.input[1]) in weights:
            if weights[name].dtype != np.int8:  # Two layers may share it.
                _round(weights, name, np.abs(weights[name]).max((1, 2, 3), keepdims=True))
                yield helper.make_node("Cast", [name], [f"{name}.float"], to=TensorProto.FLOAT)
                yield helper.make_node("Mul", [f"{name}.float", f"{name}.steps"], [f"{name}.restored"])
            node.input[1] = f"{name}.restored"
        yield node


def _round(weights: Arrays, name: str, largest: Vectors) -> None:
    steps = weights[f"{name}.steps"] = largest.clip(min=1e-12) / LARGEST_WEIGHT
    weights[name] = (weights[name] / steps).round().astype(np.int8)
