"""Finding the detector's files. A folder of the user's wins over the model hub."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download

from reidloop_engine.errors import WeightsError

DEFAULT_DETECTOR = "facebook/detr-resnet-50@1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
DEFAULT_MEGAPIXELS = 0.45
FILES = ("config.json", "preprocessor_config.json", "model.safetensors")


@dataclass(frozen=True)
class DetectorChoice:
    model: str = DEFAULT_DETECTOR  # NAME or NAME@REVISION
    megapixels: float = DEFAULT_MEGAPIXELS  # frames are scaled to this
    folder: Path | None = None  # its subfolder NAME wins over the hub

    @property
    def name(self) -> str:
        return self.model.partition("@")[0]

    def find(self) -> Path:
        """The folder that holds its files, downloaded if need be."""
        if self.folder and all((self.folder / self.name / file).is_file() for file in FILES):
            return self.folder / self.name
        try:
            return [self._from_hub(file) for file in FILES][-1].parent
        except (OSError, ValueError) as error:  # the second for a name that the hub cannot have
            raise WeightsError(
                f"The detector {self.name} could not be downloaded ({error}). Save {', '.join(FILES)} in "
                f"{self.name}/ in the pretrained folder (REIDLOOP_PRETRAINED_DIR), or put a tracker's MOT "
                "file beside each video."
            ) from error

    def fetch(self) -> Path:
        """Into the folder or, with none, into the model hub's cache."""
        found = self.find()
        if self.folder and found != (target := self.folder / self.name):
            target.mkdir(parents=True, exist_ok=True)
            for file in FILES:
                shutil.copyfile(found / file, target / "partial").replace(target / file)
        return self.find()

    def _from_hub(self, file: str) -> Path:
        revision = self.model.partition("@")[2] or None
        try:
            return Path(hf_hub_download(self.name, file, revision=revision, local_files_only=True))
        except FileNotFoundError:
            return Path(hf_hub_download(self.name, file, revision=revision))
