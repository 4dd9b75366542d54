"""The page of pretrained networks, from their records."""

from reidloop_engine.recipes.backbones import BACKBONES, PRETRAINED
from reidloop_engine.recipes.named import RECIPES
from reidloop_engine.video.detector_files import DEFAULT_DETECTOR, FILES
from tests.docs.generated.markdown import code, page, table

INTRODUCTION = """
The only weights that reidloop ships are the starter's difference from `facebook/dinov2-small`.
A worker downloads each file from huggingface.co when it first needs it, always
at the revision below. A file `NAME.safetensors` in the folder that `REIDLOOP_PRETRAINED_DIR` names is used
instead. Check what each licence and its further terms mean for your use.
"""
DETECTOR = """
## The detector

[People in video](../how-to/learn-from-video.md#use-the-built-in-detector) are found by `{name}`, at revision
`{revision}`. It is under Apache-2.0, and was trained on COCO from a backbone that was trained on ImageNet.
A subfolder `NAME/` of the pretrained folder is used instead if it holds {files}.
"""


def pretrained_page():
    files = [
        (
            f"`{one.name}`",
            code(recipe.name for recipe in RECIPES if one.name in recipe.pretrained_names),
            f"`{one.repository}` at `{one.revision[:7]}`",
            one.licence or "None of its own",
            one.terms or "",
        )
        for one in PRETRAINED
    ]
    backbones = [
        (
            f"`{one.name}`",
            f"`{one.architecture}`",
            str(one.blocks),
            str(one.dimension),
            f"Multiples of {one.patch}" if one.patch else "Any",
        )
        for one in BACKBONES
    ]
    name, _, revision = DEFAULT_DETECTOR.partition("@")
    return page(
        "Pretrained networks",
        INTRODUCTION,
        f"## Files\n\n{table(('Name', 'Recipes that use it', 'Source', 'Licence', 'Further terms'), files)}",
        "## Backbones\n\nA recipe's `network.backbone` is one of these.",
        table(("Name", "Architecture in timm", "Blocks", "Length of a vector", "Image sides"), backbones),
        DETECTOR.format(name=name, revision=revision[:7], files=code(FILES)),
    )
