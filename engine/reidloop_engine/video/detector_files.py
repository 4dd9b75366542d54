"""Which detector to load and what to ask of it, without its slow imports."""

import shutil
from dataclasses import dataclass, field, fields
from pathlib import Path

from reidloop_engine.networks import hub
from reidloop_engine.video.frames import Floats, Frame

DEFAULT_DETECTOR = "facebook/detr-resnet-50@1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
DEFAULT_MEGAPIXELS = 0.45
FILES = ("config.json", "preprocessor_config.json", "model.safetensors")


@dataclass(frozen=True)
class DetectorChoice:
    model: str = DEFAULT_DETECTOR  # NAME or NAME@REVISION
    megapixels: float = DEFAULT_MEGAPIXELS  # frames are scaled to this
    folder: Path | None = None  # its subfolder NAME wins over the hub
    int8: bool = True  # for DETR on a CPU

    @property
    def name(self) -> str:
        return self.model.partition("@")[0]

    def find(self) -> Path:
        """The folder that holds its files, downloaded if need be."""
        if self.folder and all((self.folder / self.name / file).is_file() for file in FILES):
            return self.folder / self.name
        remedy = (
            f"Save the detector's {', '.join(FILES)} in {self.name}/ in the pretrained folder "
            "(REIDLOOP_PRETRAINED_DIR), or put a tracker's MOT file beside each video."
        )
        revision = self.model.partition("@")[2] or None
        return [hub.download(self.name, file, revision, remedy) for file in FILES][-1].parent

    def fetch(self) -> Path:
        """Into the folder or, with none, into the model hub's cache."""
        found = self.find()
        if self.folder and found != (target := self.folder / self.name):
            target.mkdir(parents=True, exist_ok=True)
            for file in FILES:
                shutil.copyfile(found / file, target / "partial").replace(target / file)
        return self.find()


@dataclass(kw_only=True)
class Look(Frame):
    """A frame of which the detector need see only a region."""

    region: Floats
    shortest: float  # the height of the smallest person who may be in it
    batched: list["Look"] = field(default_factory=list)  # later ones of the same region, which go with it
    found: Floats | None = None  # where the detector keeps an answer that it has early

    @classmethod
    def at(cls, frame: Frame, region: Floats, shortest: float) -> "Look":
        own = {one.name: getattr(frame, one.name) for one in fields(Frame)}
        return cls(**own, region=region, shortest=shortest)
