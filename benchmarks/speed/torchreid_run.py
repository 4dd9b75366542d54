"""torchreid's own networks, loaders, losses and training step, on images that reidloop has ingested."""

import copy
import itertools
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torchreid

from benchmarks.speed.measuring import seconds
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import decode
from reidloop_engine.evaluation.evaluate import score_set
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.runtime import Runtime

DECAY, DECAYED_SHARE = 0.1, 0.2  # Each run ends on a low rate, as ours does.
SCORING_BATCH = 32


class Setting(NamedTuple):
    model: str
    height: int
    learning_rate: float = 3e-4  # with AMSGrad and batches of 32, as in torchreid's own configurations

    @property
    def weights(self) -> str:
        return "timm/resnet18.tv_in1k" if self.model == "resnet18" else "torchvision/resnet50"


SETTINGS = (
    Setting("resnet18", 128),
    Setting("resnet18", 128, 1e-4),
    Setting("resnet18", 192),
    Setting("resnet50", 128, 1e-4),
    Setting("resnet50_fc512", 128),
    Setting("resnet50_fc512", 128, 1e-4),
)


def loaders_of(images: ImageSet, folder: Path) -> Callable[[int], Any]:
    """Returns torchreid's loaders for a height of image."""
    rows = []
    for person, indices in enumerate(images.by_person.values()):
        for index in indices:
            (file := folder / str(index)).write_bytes(images.read(index))
            rows.append((str(file), person, 0))

    # It insists on test rows, which are not used.
    torchreid.data.register_image_dataset(
        folder.name, lambda **options: torchreid.data.ImageDataset(rows, rows[:1], rows[:1], **options)
    )

    @cache
    def loaders(height: int) -> Any:
        with redirect_stdout(None):
            return torchreid.data.ImageDataManager(
                sources=folder.name,
                height=height,
                width=height // 2,
                transforms=["random_flip", "random_crop"],
                train_sampler="RandomIdentitySampler",
                workers=4 if torch.cuda.is_available() else 0,
            )

    return loaders


class TorchreidRun:
    """It gets our precision and memory layout, which torchreid itself does not use."""

    def __init__(self, loaders: Callable[[int], Any], setting: Setting) -> None:
        torch.manual_seed(0)
        self.data, self.runtime = loaders(setting.height), Runtime.detect()
        self.model = torchreid.models.build_model(setting.model, self.data.num_train_pids, "triplet", False)
        weights = Pretrained().load(setting.weights)
        trunk = {key: one for key, one in weights.items() if not key.startswith("fc.")}
        self.model.load_state_dict(self.model.state_dict() | trunk)
        self.runtime.place(self.model)
        self.optimizer = torchreid.optim.build_optimizer(self.model, "amsgrad", lr=setting.learning_rate)
        self.batches = itertools.chain.from_iterable(itertools.repeat(self.data.train_loader))
        self.steps, self.seconds = 0, 0.0

    def finished_at(self, allowed: float) -> "TorchreidRun":
        """Returns a copy that spent its last seconds at the lower rate. This run can go on."""
        self._train_until(allowed * (1 - DECAYED_SHARE))
        other = copy.copy(self)
        other.model, other.optimizer = copy.deepcopy((self.model, self.optimizer))
        for group in other.optimizer.param_groups:
            group["lr"] *= DECAY
        other._train_until(allowed)
        return other

    @torch.no_grad()
    def score(self, evaluation: ImageSet) -> float:
        def embed(indices: torch.Tensor) -> torch.Tensor:
            pixels = [self.data.transform_te(decode(evaluation.read(one))) for one in indices.tolist()]
            return torch.nn.functional.normalize(self._pass(torch.stack(pixels)).float()).cpu()

        self.model.eval()
        vectors = torch.cat([embed(part) for part in torch.arange(len(evaluation)).split(SCORING_BATCH)])
        return score_set(evaluation.labels, vectors.numpy()).map

    def _pass(self, pixels: torch.Tensor) -> Any:
        with self.runtime.autocast():
            return self.model(pixels.to(self.runtime.device))

    def _train_until(self, allowed: float) -> None:
        engine = torchreid.engine.ImageTripletEngine(self.data, self.model.train(), self.optimizer)
        # The triplet loss needs float32, so only the network's pass is in bfloat16.
        engine.model = lambda pixels: [output.float() for output in self._pass(pixels)]
        while self.seconds < allowed:
            self.seconds += seconds(lambda: engine.forward_backward(next(self.batches)))
            self.steps += 1
