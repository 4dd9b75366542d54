"""Finding pretrained weights. A missing file is an error, never a random start."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from reidloop_engine.errors import WeightsError
from reidloop_engine.networks import hub
from reidloop_engine.networks.tensor_file import Tensors
from reidloop_engine.recipes.backbones import PRETRAINED, Weights

HUB_FILE = "model.safetensors"


@dataclass(frozen=True)
class Pretrained:
    """`folder/NAME.safetensors` wins over the model hub."""

    folder: Path | None = None

    def find(self, name: str) -> Path:
        if supplied := self._supplied(name):
            return supplied
        remedy = f"Save the weights as {name}.safetensors in the pretrained folder (REIDLOOP_PRETRAINED_DIR)."
        if (weights := _record(name)) is None:
            raise WeightsError(f"The recipe needs the weights of {name}, which you supply. {remedy}")
        return hub.download(weights.repository, HUB_FILE, weights.revision, remedy)

    def is_at_hand(self, name: str) -> bool:
        """Whether it can be had with no download."""
        weights = _record(name)
        return bool(
            self._supplied(name) or (weights and hub.cached(weights.repository, HUB_FILE, weights.revision))
        )

    def load(self, name: str) -> Tensors:
        import safetensors.torch  # Finding a file needs no torch.

        try:
            return safetensors.torch.load_file(self.find(name))
        except SafetensorError as error:
            raise WeightsError(f"The file for {name} is not valid safetensors ({error}).") from None

    def fetch(self, name: str) -> Path:
        """Saves it in the folder or, with none, in the model hub's cache. A saved file is only checked."""
        self.load(name)
        if self.folder and not (target := self.folder / f"{name}.safetensors").is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.find(name), target.with_suffix(".partial")).replace(target)
        return self.find(name)

    def _supplied(self, name: str) -> Path | None:
        return path if self.folder and (path := self.folder / f"{name}.safetensors").is_file() else None


def _record(name: str) -> Weights | None:
    return next((weights for weights in PRETRAINED if weights.name == name), None)
