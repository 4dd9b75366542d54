"""Finding pretrained weights. A missing file is an error, never a random start."""

from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError

from reidloop_engine.errors import WeightsError
from reidloop_engine.networks.tensor_file import Tensors
from reidloop_engine.recipes.backbones import PRETRAINED


@dataclass(frozen=True)
class Pretrained:
    """`folder/NAME.safetensors` wins over the model hub, and is the only source of the other names."""

    folder: Path | None = None

    def find(self, name: str) -> Path:
        if self.folder and (supplied := self.folder / f"{name}.safetensors").is_file():
            return supplied
        remedy = f"Save them as {name}.safetensors in the pretrained folder (REIDLOOP_PRETRAINED_DIR)."
        revision = next((weights.revision for weights in PRETRAINED if weights.name == name), None)
        if revision is None:
            raise WeightsError(f"The recipe needs the weights of {name}, which you supply. {remedy}")
        try:
            return Path(hf_hub_download(name, "model.safetensors", revision=revision))
        except OSError as error:
            raise WeightsError(
                f"The weights of {name} could not be downloaded ({error}). {remedy}"
            ) from error

    def load(self, name: str) -> Tensors:
        try:
            return safetensors.torch.load_file(self.find(name))
        except SafetensorError as error:
            raise WeightsError(f"The file for {name} is not valid safetensors ({error}).") from None
