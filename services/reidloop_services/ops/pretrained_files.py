"""Getting pretrained files ahead of time, for machines without internet access."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import named_recipe


def fetch_pretrained(recipes: Iterable[str], folder: Path | None) -> dict[str, Path]:
    """Into the folder or, with none, into the model hub's cache. A file that is there is only checked."""
    pretrained = Pretrained(folder)
    names = dict.fromkeys(name for recipe in recipes for name in named_recipe(recipe).pretrained_names)
    for name in names:
        pretrained.load(name)
        if folder and not (target := folder / f"{name}.safetensors").is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(pretrained.find(name), target.with_suffix(".partial")).replace(target)
    return {name: pretrained.find(name) for name in names}
