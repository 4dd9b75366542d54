"""torchreid's own ResNet-50, loaders, losses and training step, on images that reidloop has ingested."""

import copy
import itertools
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
import torchreid

from benchmarks.speed.measuring import seconds
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import decode
from reidloop_engine.evaluation.evaluate import score_set
from reidloop_engine.networks.pretrained import Pretrained

WEIGHTS = "torchvision/resnet50"  # timm/resnet50.tv_in1k on the hub
LEARNING_RATE = 3e-4  # with AMSGrad and batches of 32, as in torchreid's configuration for ResNet-50
DECAY = 0.1
SCORING_BATCH = 32


def loaders(images: ImageSet, folder: Path, height: int) -> Any:
    rows = []
    for person, indices in enumerate(images.by_person.values()):
        for index in indices:
            (file := folder / str(index)).write_bytes(images.read(index))
            rows.append((str(file), person, 0))

    # It insists on test rows, which are not used.
    torchreid.data.register_image_dataset(
        folder.name, lambda **options: torchreid.data.ImageDataset(rows, rows[:1], rows[:1], **options)
    )
    with redirect_stdout(None):
        return torchreid.data.ImageDataManager(
            sources=folder.name,
            height=height,
            width=height // 2,
            train_sampler="RandomIdentitySampler",
            workers=4 if torch.cuda.is_available() else 0,
        )


class TorchreidRun:
    def __init__(self, images: ImageSet, folder: Path, height: int) -> None:
        self.data = loaders(images, folder, height)
        self.model = torchreid.models.build_model("resnet50", self.data.num_train_pids, "triplet", False)
        own = {key: one for key, one in self.model.state_dict().items() if key.startswith("classifier.")}
        weights = {key: one for key, one in Pretrained().load(WEIGHTS).items() if not key.startswith("fc.")}
        self.model.load_state_dict(weights | own)
        self.model.to("cuda" if torch.cuda.is_available() else "cpu")
        self.optimizer = torchreid.optim.build_optimizer(self.model, "amsgrad", lr=LEARNING_RATE)
        self.batches = itertools.chain.from_iterable(itertools.repeat(self.data.train_loader))
        self.steps, self.seconds = 0, 0.0

    def train_until(self, allowed: float) -> None:
        engine = torchreid.engine.ImageTripletEngine(self.data, self.model.train(), self.optimizer)
        while self.seconds < allowed:
            self.seconds += seconds(lambda: engine.forward_backward(next(self.batches)))
            self.steps += 1

    def decayed(self) -> "TorchreidRun":
        """A copy that goes on at the lower rate."""
        other = copy.copy(self)
        other.model, other.optimizer = copy.deepcopy((self.model, self.optimizer))
        for group in other.optimizer.param_groups:
            group["lr"] *= DECAY
        return other

    @torch.no_grad()
    def score(self, evaluation: ImageSet) -> float:
        device = next(self.model.eval().parameters()).device

        def embed(indices: torch.Tensor) -> torch.Tensor:
            pixels = [self.data.transform_te(decode(evaluation.read(one))) for one in indices.tolist()]
            return torch.nn.functional.normalize(self.model(torch.stack(pixels).to(device))).cpu()

        vectors = torch.cat([embed(part) for part in torch.arange(len(evaluation)).split(SCORING_BATCH)])
        return score_set(evaluation.labels, vectors.numpy()).map
