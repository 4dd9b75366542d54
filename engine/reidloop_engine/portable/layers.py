"""PyTorch's layers as ONNX operators, in evaluation mode."""

from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn

from reidloop_engine.portable.graph import Graph, Value


def apply(graph: Graph, layer: nn.Module, x: Value) -> Value:
    match layer:
        case nn.Sequential():
            for child in layer:
                x = apply(graph, child, x)
            return x
        case nn.Linear():
            return graph.linear(layer, x)
        case nn.Conv2d():
            return graph.op("Conv", x, layer.weight, layer.bias, strides=layer.stride, pads=layer.padding * 2)
        case nn.BatchNorm1d() | nn.BatchNorm2d():
            statistics = layer.running_mean, layer.running_var
            return graph.op("BatchNormalization", x, layer.weight, layer.bias, *statistics, epsilon=layer.eps)
        case nn.InstanceNorm2d():
            return graph.op("InstanceNormalization", x, layer.weight, layer.bias, epsilon=layer.eps)
        case nn.LayerNorm():
            return graph.op("LayerNormalization", x, layer.weight, layer.bias, epsilon=layer.eps)
        case nn.ReLU():
            return graph.op("Relu", x)
        case nn.MaxPool2d():
            size, stride, padding = [layer.kernel_size] * 2, [layer.stride] * 2, [layer.padding] * 4
            return graph.op("MaxPool", x, kernel_shape=size, strides=stride, pads=padding)
        case BasicBlock() | Bottleneck():
            path = [layer.conv1, layer.bn1, layer.act1, layer.conv2, layer.bn2]
            path += [layer.act1, layer.conv3, layer.bn3] if isinstance(layer, Bottleneck) else []
            shortcut = apply(graph, layer.downsample, x) if layer.downsample else x
            return graph.op("Relu", graph.op("Add", apply(graph, nn.Sequential(*path), x), shortcut))
    raise TypeError(f"{type(layer).__name__} has no ONNX form")
