"""Finding people in a frame, with any object detector that `transformers` can load."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnxruntime import InferenceSession
from PIL import Image, ImageDraw
from safetensors import SafetensorError
from torch import nn
from torchvision.ops import nms

from reidloop_engine.errors import WeightsError
from reidloop_engine.onnx.graph import IR_VERSION, OPSET
from reidloop_engine.onnx.session import session_options
from reidloop_engine.runtime import Runtime
from reidloop_engine.video.detector_files import DetectorChoice, Look
from reidloop_engine.video.frames import Floats, Frame

MIN_CONFIDENCE = 0.3  # the tracker uses doubtful boxes to carry a track on
SAME_BOX_IOU = 0.7
SIDE_MULTIPLE = 32

PERSON_HEIGHT = 96  # in the pixels that the detector gets. More find hardly more people
LEAST_SHARE = 0.4  # of the pixels of a whole frame. In a smaller picture, DETR's boxes miss their people
CUT_OFF = 0.5  # on the confidence of a box that may go on outside what the detector saw

LARGEST_WEIGHT = 64  # with more, the fast kernel overflows on processors that lack VNNI
HEADROOM = 1.2  # over the largest value that the generated picture gives
INPUT, RUNTIMES_OWN = "input", "com.microsoft"


class Detector:
    def __init__(self, choice: DetectorChoice) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        folder, runtime = choice.find(), Runtime.detect()
        try:
            self._processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            model, loading = transformers.AutoModelForObjectDetection.from_pretrained(
                folder,
                dtype="float32",
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise WeightsError(f"{choice.name} cannot be loaded as an object detector ({error}).") from error
        if missing := loading["missing_keys"]:
            raise WeightsError(f"The weights of {choice.name} lack {min(missing)}. Download them again.")
        labels = model.config.id2label.items()
        self._people = [number for number, label in labels if label.lower() in ("person", "pedestrian")]
        if not self._people:
            raise WeightsError(f"{choice.name} has no class named person. Choose another REIDLOOP_DETECTOR.")
        self._model, self._runtime = runtime.place(model.eval()), runtime
        self._pixels = choice.megapixels * 1e6
        if runtime.device.type == "cpu" and choice.int8 and _is_detr_on_resnet(model):
            self._runtime = replace(runtime, bfloat16=False)
            _round_to_8_bits(model.model, self._normalised([_dead_leaves()]))

    def __call__(self, frame: Frame) -> Floats:
        if not isinstance(frame, Look):
            return self._detect([frame.picture], Window.whole(frame.picture.size, self._pixels))[0]
        if frame.found is None:
            batch = [frame, *frame.batched]
            window = Window.around(frame.region, frame.shortest, frame.picture.size, self._pixels)
            for look, boxes in zip(batch, self._detect([one.picture for one in batch], window), strict=True):
                look.found = boxes
        assert frame.found is not None
        return frame.found

    @torch.inference_mode()
    def _detect(self, pictures: Sequence[Image.Image], window: "Window") -> list[Floats]:
        pixels = self._normalised([window.cut(picture) for picture in pictures])
        with self._runtime.autocast():
            outputs = self._model(pixel_values=pixels.to(self._runtime.device))
        outputs.logits, outputs.pred_boxes = outputs.logits.float().cpu(), outputs.pred_boxes.float().cpu()
        found = self._processor.post_process_object_detection(
            outputs, threshold=MIN_CONFIDENCE, target_sizes=[(1, 1)] * len(pictures)
        )
        return [window.in_frame(self._people_among(one)) for one in found]

    def _normalised(self, pictures: list[Image.Image]) -> torch.Tensor:
        """A processor that pads to a size of its own would shift the boxes, or refuse a larger picture."""
        inputs = self._processor(images=pictures, do_resize=False, do_pad=False, return_tensors="pt")
        pixels: torch.Tensor = inputs["pixel_values"]
        return pixels

    def _people_among(self, found: dict[str, torch.Tensor]) -> Floats:
        is_person = torch.isin(found["labels"], torch.tensor(self._people))
        boxes, scores = found["boxes"][is_person], found["scores"][is_person]
        return np.asarray(torch.column_stack([boxes, scores])[nms(boxes, scores, SAME_BOX_IOU)], np.float32)


class Window(NamedTuple):
    """The part of a frame that the detector gets, and its size there, which the detector's time follows."""

    box: Floats
    size: tuple[int, int]
    frame_size: tuple[int, int]

    @classmethod
    def whole(cls, frame_size: tuple[int, int], pixels: float) -> "Window":
        scale = math.sqrt(pixels / math.prod(frame_size))
        width, height = (SIDE_MULTIPLE * max(1, round(side * scale / SIDE_MULTIPLE)) for side in frame_size)
        return cls(np.array([0, 0, *frame_size], np.float32), (width, height), frame_size)

    @classmethod
    def around(cls, region: Floats, shortest: float, frame_size: tuple[int, int], pixels: float) -> "Window":
        """It is no sharper than the whole frame would be, nor than the `shortest` person needs."""
        sharpest, frame = math.sqrt(pixels / math.prod(frame_size)), np.array(frame_size)
        scale = float(np.clip(PERSON_HEIGHT / shortest, math.sqrt(LEAST_SHARE) * sharpest, sharpest))
        least = math.sqrt(LEAST_SHARE) * sharpest / scale * frame
        sides = np.maximum(region[2:] - region[:2], least)
        width, height = (SIDE_MULTIPLE * max(1, round(side * scale / SIDE_MULTIPLE)) for side in sides)
        sides = np.maximum(sides, np.array([width, height]) / scale).clip(max=frame).round()
        start = ((region[:2] + region[2:] - sides) / 2).round().clip(0, frame - sides)
        return cls(np.r_[start, start + sides].astype(np.float32), (width, height), frame_size)

    def cut(self, picture: Image.Image) -> Image.Image:
        return picture.resize(self.size, Image.Resampling.BILINEAR, tuple(self.box.tolist()))

    def in_frame(self, found: Floats) -> Floats:
        """Takes boxes in shares of the window, and gives them in the frame's pixels."""
        is_inner_side = self.box != [0, 0, *self.frame_size]
        is_cut_off = ((found[:, :4] * [-1, -1, 1, 1] > [-0.003, -0.003, 0.997, 0.997]) & is_inner_side).any(
            axis=1
        )
        boxes = found[:, :4] * np.tile(self.box[2:] - self.box[:2], 2) + np.tile(self.box[:2], 2)
        return np.asarray(np.c_[boxes, found[:, 4] * np.where(is_cut_off, CUT_OFF, 1)], np.float32)


# DETR's ResNet and feed-forward layers in 8 bits, in ONNX Runtime. The graphs are written from the layers,
# because PyTorch's exporter is slow, and may not run in a process that serves.


def _is_detr_on_resnet(model: Any) -> bool:
    config = model.config
    is_detr = config.model_type == "detr" and config.activation_function == "relu"
    return is_detr and getattr(config.backbone_config, "backbone", None) in ("resnet50", "resnet101")


@torch.no_grad()
def _round_to_8_bits(detr: Any, sample: torch.Tensor) -> None:
    """The ranges come from a generated `sample`, so every start and every host gets the same graphs."""
    detr.backbone.model = LastFeatureMap(_resnet(detr.backbone.model, sample))
    for layer in (*detr.encoder.layers, *detr.decoder.layers):
        graph = Graph()
        hidden = graph.node("Relu", [graph.linear(INPUT, layer.mlp.fc1)])
        layer.mlp = graph.compiled(graph.linear(hidden, layer.mlp.fc2))


def _dead_leaves(side: int = 320) -> Image.Image:
    """Draws shapes of all sizes over each other. They excite a network much as a photograph does."""
    random, picture = np.random.default_rng(0), Image.new("RGB", (side, side))
    pen = ImageDraw.Draw(picture)
    for size in 2 + side / 3 * np.sort(random.random(600))[::-1] ** 2:
        centre, reach = random.uniform(0, side, 2), size * random.uniform(0.2, 1, 2)
        colour = (random.uniform(0, 255) + random.normal(0, 50, 3)).clip(0, 255).astype(int)
        shape = pen.ellipse if random.random() < 0.5 else pen.rectangle
        shape([*(centre - reach), *(centre + reach)], tuple(colour.tolist()))
    return picture


class Rounded(NamedTuple):
    """An 8-bit tensor of the graph."""

    inputs: list[str]  # its name, and those of its step and its zero
    step: float
    sample: torch.Tensor  # what the network in float32 has there, for the generated picture


class Compiled(nn.Module):
    def __init__(self, session: InferenceSession) -> None:
        super().__init__()
        self._session = session

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self._session.run(None, {INPUT: values.contiguous().numpy()})[0])


class LastFeatureMap(nn.Sequential):
    """Stands in for a backbone, which gives a list of maps. DETR reads only the last."""

    def forward(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        return [self[0](pixels)]


class Graph:
    """Each method that adds a node gives its result."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def node(self, operator: str, inputs: list[str], **options: Any) -> str:
        self._nodes.append(helper.make_node(operator, inputs, [name := f"node{len(self._nodes)}"], **options))
        return name

    def rounded(self, operator: str, inputs: list[str], sample: torch.Tensor, **options: Any) -> Rounded:
        """Its result has 8 bits, which span the sample's values."""
        lowest, highest = HEADROOM * min(float(sample.min()), 0), HEADROOM * float(sample.max())
        step = max(highest - lowest, 1e-6) / 255
        scale = self._declare(torch.tensor(step), torch.tensor(round(-lowest / step), dtype=torch.uint8))
        return Rounded([self.node(operator, inputs + scale, **options), *scale], step, sample)

    def convolution(self, given: Rounded, layer: Any, norm: Any, *, relu: bool = True) -> Rounded:
        """The ReLU needs no node: its result's zero is 0, so rounding cuts off what lies below."""
        gains = norm.weight * (norm.running_var + 1e-5).rsqrt()
        weights, bias = layer.weight * gains[:, None, None, None], norm.bias - norm.running_mean * gains
        least = (bias.abs() / given.step / 2**30).clamp(min=1e-12)  # so that the bias fits in 32 bits
        steps = torch.maximum(weights.abs().amax((1, 2, 3)) / LARGEST_WEIGHT, least)
        whole = (weights / steps[:, None, None, None]).round()
        mean_error = (whole * steps[:, None, None, None] - weights).sum((2, 3)) @ given.sample.mean((0, 2, 3))
        inputs = given.inputs + self._declare(whole.char(), steps, torch.zeros_like(steps).char())
        sample = norm(layer(given.sample))
        shape = {"strides": layer.stride, "pads": layer.padding * 2, "dilations": layer.dilation}
        result = self.rounded("QLinearConv", inputs, sample.relu() if relu else sample, **shape)
        self._nodes[-1].input.extend(self._declare(((bias - mean_error) / steps / given.step).round().int()))
        return result

    def linear(self, rows: str, layer: nn.Linear) -> str:
        steps = (layer.weight.abs().amax(1) / LARGEST_WEIGHT).clamp(min=1e-12)
        constants = (layer.weight.T / steps).round().char(), steps, torch.zeros_like(steps).char(), layer.bias
        return self.node("DynamicQuantizeMatMul", [rows, *self._declare(*constants)], domain=RUNTIMES_OWN)

    def compiled(self, output: str, input_shape: Sequence[int | None] | None = None) -> Compiled:
        first = helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, input_shape)
        last = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        model = helper.make_model(
            helper.make_graph(self._nodes, "detector", [first], [last], self._constants),
            opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(RUNTIMES_OWN, 1)],
            ir_version=IR_VERSION,
        )
        options = session_options()
        return Compiled(InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]))

    def _declare(self, *constants: torch.Tensor) -> list[str]:
        names = [f"constant{len(self._constants) + number}" for number in range(len(constants))]
        self._constants += map(numpy_helper.from_array, (one.detach().numpy() for one in constants), names)
        return names


def _resnet(network: Any, sample: torch.Tensor) -> Compiled:
    """Follows the layers of timm's ResNet, as far as its last feature map."""
    graph = Graph()
    stem = graph.convolution(graph.rounded("QuantizeLinear", [INPUT], sample), network.conv1, network.bn1)
    pooled = graph.node("MaxPool", stem.inputs[:1], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    trunk = Rounded([pooled, *stem.inputs[1:]], stem.step, network.maxpool(stem.sample))
    for block in (*network.layer1, *network.layer2, *network.layer3, *network.layer4):
        branch = graph.convolution(trunk, block.conv1, block.bn1)
        branch = graph.convolution(branch, block.conv2, block.bn2)
        branch = graph.convolution(branch, block.conv3, block.bn3, relu=False)
        if block.downsample is not None:
            trunk = graph.convolution(trunk, block.downsample[0], block.downsample[1], relu=False)
        total = (branch.sample + trunk.sample).relu()
        trunk = graph.rounded("QLinearAdd", branch.inputs + trunk.inputs, total, domain=RUNTIMES_OWN)
    return graph.compiled(graph.node("DequantizeLinear", trunk.inputs), [None, 3, None, None])
