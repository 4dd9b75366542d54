"""`forward` of `ResNet`, `Pcb` and `Mgn` as ONNX operators."""

from collections.abc import Sequence

from reidloop_engine.networks.parts import PCB_STRIPES, Mgn, PartedResNet, Pcb
from reidloop_engine.networks.resnet import STAGES, ResNet
from reidloop_engine.portable.graph import Graph, Value
from reidloop_engine.portable.layers import apply

STRIDE = 16  # from an image to its last maps


def pooled(graph: Graph, backbone: ResNet, images: Value, height: int) -> Value:
    rows = -(-height // STRIDE)
    if isinstance(backbone, Mgn):
        return _joined(graph, backbone, _mgn_parts(graph, backbone, images, rows))
    maps = _through(graph, backbone, STAGES, images)
    if isinstance(backbone, Pcb):
        return _joined(graph, backbone, _stripes(graph, "ReduceMean", maps, rows, PCB_STRIPES))
    cubes = graph.op("Pow", graph.op("Clip", maps, 1e-6), 3.0)
    return graph.op("Pow", graph.op("ReduceMean", cubes, [2, 3], keepdims=0), 1 / 3)


def _mgn_parts(graph: Graph, backbone: Mgn, images: Value, rows: int) -> list[Value]:
    shared = _through(graph, backbone, [*STAGES[:-2], "layer3.0"], images)
    whole, halved, thirded = (
        apply(graph, fourth, _normalized_after(graph, backbone, "layer3", apply(graph, third, shared)))
        for third, fourth in backbone._arms()
    )
    return [
        *(graph.op("ReduceMax", maps, [2, 3], keepdims=0) for maps in (whole, halved, thirded)),
        *_stripes(graph, "ReduceMax", halved, rows, 2),
        *_stripes(graph, "ReduceMax", thirded, rows, 3),
    ]


def _through(graph: Graph, backbone: ResNet, stages: Sequence[str], maps: Value) -> Value:
    for stage in stages:
        maps = apply(graph, backbone.stages.get_submodule(stage), maps)
        maps = _normalized_after(graph, backbone, stage, maps)
    return maps


def _normalized_after(graph: Graph, backbone: ResNet, stage: str, maps: Value) -> Value:
    return apply(graph, backbone.instance_norms[stage], maps) if stage in backbone.instance_norms else maps


def _stripes(graph: Graph, reduction: str, maps: Value, rows: int, count: int) -> list[Value]:
    """Adaptive pooling, whose stripes overlap where the rows do not divide evenly."""
    bounds = (([n * rows // count], [-(-(n + 1) * rows // count)]) for n in range(count))
    return [graph.op(reduction, graph.op("Slice", maps, *ends, [2]), [2, 3], keepdims=0) for ends in bounds]


def _joined(graph: Graph, backbone: PartedResNet, parts: list[Value]) -> Value:
    reduced = (apply(graph, layer, part) for layer, part in zip(backbone.reductions, parts, strict=True))
    return graph.op("Concat", *reduced, axis=1)
