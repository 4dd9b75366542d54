"""Finding people in a frame, with any object detector that `transformers` can load."""

import math

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import SafetensorError
from torchvision.ops import nms

from reidloop_engine.errors import WeightsError
from reidloop_engine.runtime import Runtime
from reidloop_engine.video.detector_files import DetectorChoice
from reidloop_engine.video.frames import Floats, Frame

MIN_CONFIDENCE = 0.3  # the tracker uses doubtful boxes to carry a track on
SAME_BOX_IOU = 0.7
SIDE_MULTIPLE = 32


class Detector:
    def __init__(self, choice: DetectorChoice) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        folder, runtime = choice.find(), Runtime.detect()
        try:
            self._processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            model, loading = transformers.AutoModelForObjectDetection.from_pretrained(
                folder,
                dtype=runtime.precision,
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

    @torch.inference_mode()
    def __call__(self, frame: Frame) -> Floats:
        inputs = self._processor(images=self._scaled(frame.picture), do_resize=False, return_tensors="pt")
        with self._runtime.autocast():
            outputs = self._model(pixel_values=inputs["pixel_values"].to(self._runtime.device))
        outputs.logits, outputs.pred_boxes = outputs.logits.float().cpu(), outputs.pred_boxes.float().cpu()
        [found] = self._processor.post_process_object_detection(
            outputs, threshold=MIN_CONFIDENCE, target_sizes=[frame.picture.size[::-1]]
        )
        is_person = torch.isin(found["labels"], torch.tensor(self._people))
        boxes, scores = found["boxes"][is_person], found["scores"][is_person]
        return np.asarray(torch.column_stack([boxes, scores])[nms(boxes, scores, SAME_BOX_IOU)], np.float32)

    def _scaled(self, picture: Image.Image) -> Image.Image:
        scale = math.sqrt(self._pixels / (picture.width * picture.height))
        width, height = (SIDE_MULTIPLE * max(1, round(side * scale / SIDE_MULTIPLE)) for side in picture.size)
        return picture.resize((width, height), Image.Resampling.BILINEAR)
