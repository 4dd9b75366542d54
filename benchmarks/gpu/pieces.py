"""What runs on the GPU, the most valuable first, and the files that it needs. It loads no torch."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu import kit
from benchmarks.gpu.running import Piece
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.recipes.backbones import VGG
from reidloop_engine.recipes.named import ACCURATE, DEFAULT, PAPER_SMALL
from reidloop_engine.recipes.schema import Recipe

SEEN, UNSEEN = ("market", "cuhk03", "viper"), ("cuhk01", "ward")
TRACKS = "tracks"  # a generated site in which nobody is named

# Enough to reach every stage, on generated sites.
BRIEF = ["train.steps=40", "style.steps=20", "memory.people=16", "memory.epochs=1"]
# The papers' trials at 128x64. Their short forms are meant to take about ten minutes each.
PR2R_SHORT = ["train.schedule=cosine", "train.first_epochs=20", "train.later_epochs=10", "style.steps=2000"]
DEX_SHORT = [
    *("train.people_per_batch=16", "train.first_epochs=15", "train.warmup_epochs=2", "train.decay_epoch=11"),
    *("train.learning_rate=1e-3", "train.head_learning_rate=1e-3"),
]
PR2R_LONG = ["style.steps=5000"]  # a style model cannot stop half way, so it must fit in one call
TINY = [
    *("network.height=56", "network.width=28", "network.transformer_blocks=1", "train.steps=2"),
    *("train.people_per_batch=4", "train.images_per_person=2", "train.learning_rate=1e-4"),
    *("replay.people_per_batch=2", "replay.images_per_person=2", "style.steps=1", "style.batch_size=2"),
    *("memory.people=2", "memory.epochs=1", "memory.checkpoints=1", "memory.real_images_per_person=2"),
]


@dataclass(frozen=True)
class Plan:
    folder: Path
    tiny: bool

    @property
    def work(self) -> Path:
        return self.folder / ("tiny" if self.tiny else "work")

    def pieces(self) -> list[Piece]:
        gpu_tests = ["tests/engine/test_gpu.py", "--confcutdir=tests/engine"]  # without the servers' fixtures
        steps = f"--steps={3 if self.tiny else 150}"
        whole = [
            Piece("machine", ["benchmarks.gpu.checks", "machine", *["--cpu"] * self.tiny], (), True, True),
            Piece("tests", ["pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *gpu_tests], alone=True),
            self._stages("stages", DEFAULT),
            Piece("throughput", ["benchmarks.speed", "throughput", steps, *self._set([])], alone=True),
            self._stages("stages-paper", PAPER_SMALL),
            self._lifelong(DEFAULT),
            self._lifelong(ACCURATE),
            self._trial("pr2r", "pr2r", PR2R_SHORT),
            self._trial("dex", "dex", DEX_SHORT, "--people=500"),
        ]
        # Under the tiny settings, these two would only repeat the two above.
        long = [self._trial("pr2r-long", "pr2r", PR2R_LONG), self._trial("dex-long", "dex", [])]
        return whole if self.tiny else whole + long

    def write_generated_sites(self) -> None:
        (folder := self.work / "generated").mkdir(parents=True, exist_ok=True)
        for seed, name in enumerate([*SEEN, *UNSEEN, TRACKS]):
            if not (target := folder / f"{name}.zip").exists():
                site = GeneratedSite(seed, people=60, shots=1 if self.tiny else 3)
                with tempfile.TemporaryDirectory() as scratch:
                    root = Path(scratch)
                    written = site.write_tracks(root, tested=4) if name == TRACKS else site.write(root)
                    Path(shutil.make_archive(str(folder / "writing"), "zip", written)).rename(target)

    def _stages(self, name: str, recipe: Recipe) -> Piece:
        command = ["benchmarks.gpu.checks", "stages", recipe.name, SEEN[0], TRACKS]
        arguments = [*command, f"--archives={self.work / 'generated'}", *self._folders, *self._set(BRIEF)]
        return Piece(name, arguments, self._weights(recipe))

    def _lifelong(self, recipe: Recipe) -> Piece:
        options = [f"--recipe={recipe.name}", f"--output={self.work / recipe.name}"]
        return self._on_archives(recipe.name, recipe, ["benchmarks.lifelong"], [*options, *self._set([])])

    def _trial(self, name: str, trial: str, settings: Sequence[str], *options: str) -> Piece:
        fewer = ["--seeds=2", *["--strength=1.5"] * (trial == "dex")] if self.tiny else []
        arguments = [*options, *fewer, *self._set(settings)]
        return self._on_archives(name, PAPER_SMALL, ["benchmarks.trials", trial], arguments)

    def _on_archives(self, name: str, recipe: Recipe, command: list[str], options: list[str]) -> Piece:
        archives = self.work / "generated" if self.tiny else self.folder / "archives"
        needs = [*self._weights(recipe), *(archives / f"{site}.zip" for site in (*SEEN, *UNSEEN))]
        return Piece(name, [*command, str(archives), *self._folders, *options], needs)

    @property
    def _folders(self) -> list[str]:
        return [f"--cache={self.work / 'cache'}", f"--pretrained={self.folder / 'weights'}"]

    def _set(self, settings: Sequence[str]) -> list[str]:
        return [f"--set={setting}" for setting in (*settings, *(TINY if self.tiny else ()))]

    def _weights(self, recipe: Recipe) -> list[Path]:
        return [self.folder / _weights_file(name) for name in recipe.pretrained_names]


def pack(
    target: Path, part_bytes: int, wheels: Path | None, archives: Path | None, pretrained: Path | None
) -> list[Path]:
    """In the order in which the pieces need them."""
    files = {f"wheels/{path.name}": path for path in sorted(wheels.glob("*.whl"))} if wheels else {}
    if wheels and not files:
        raise SystemExit(f"{wheels} holds no wheel.")
    sites = {f"archives/{site}.zip": archives / f"{site}.zip" for site in (*SEEN, *UNSEEN) if archives}
    if missing := [path for path in sites.values() if not path.is_file()]:
        raise SystemExit(f"{archives} lacks {missing[0].name}.")
    with tempfile.TemporaryDirectory() as scratch:
        ours, papers = (
            {_weights_file(name): _in_float16(name, pretrained, Path(scratch)) for name in names}
            for names in (
                {*DEFAULT.pretrained_names, *ACCURATE.pretrained_names},
                PAPER_SMALL.pretrained_names,
            )
        )
        return kit.split(files | dict(sorted(ours.items())) | sites | papers, target, part_bytes)


def _weights_file(name: str) -> str:
    return f"weights/{name}.safetensors"


def _in_float16(name: str, pretrained: Path | None, folder: Path) -> Path:
    """Vectors stay as they are, since a running variance can pass float16's range."""
    import safetensors.torch

    from reidloop_engine.networks.pretrained import Pretrained

    tensors = {
        key: tensor.half() if tensor.dim() > 1 and tensor.is_floating_point() else tensor
        for key, tensor in Pretrained(pretrained).load(name).items()
        if name != VGG.name or key.startswith("features.")  # the rest is nine tenths of it, and never read
    }
    safetensors.torch.save_file(tensors, path := folder / name.replace("/", "-"))
    return path
