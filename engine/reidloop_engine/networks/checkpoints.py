"""Loading a ResNet-50 from torchreid or fast-reid, as an embedder that computes what the toolkit does."""

import io
import re
import warnings
import zipfile
from typing import Literal

import torch

from reidloop_engine.errors import WeightsError
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.tensor_file import Tensors, load_strictly, section
from reidloop_engine.recipes.schema import NetworkRecipe

LARGEST_BYTES = 2**30  # a ResNet-50 with its optimiser's state takes 300 MB
# The toolkits save a NumPy score beside the weights.
NUMPY = [
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    "numpy.dtype",
    "numpy.ndarray",
]

Toolkit = Literal["torchreid", "fast-reid"]
HEIGHT, WIDTH = 256, 128  # both toolkits' default; a checkpoint does not say
CLASSIFIERS = ("classifier.", "heads.classifier.", "heads.weight")
NECKS = ("heads.bottleneck.0.", "heads.bnneck.")  # fast-reid's, now and in its first years
# What a tensor's name gives away. The first that fits is told.
OTHER_ARCHITECTURES = {
    r"conv2\.0\.conv2a\.|conv2\.0\.conv2\.0\.layers": "an OSNet",
    r"cls_token": "a vision transformer",
    r"\.IN\.": "a network with IBN layers",
    r"NL_\d": "a ResNet with non-local blocks, as in fast-reid's AGW and SBS",
    r"\.se\.|\.se_module\.": "an SE-ResNet",
    r"conv2\.rsoftmax|conv2\.fc1": "a ResNeSt",
    r"denseblock": "a DenseNet",
    r"layer3\.23\.": "a ResNet-152",
    r"layer3\.6\.": "a ResNet-101",
    r"^conv5\.conv\.|^b1\.": "a network with part heads, such as PCB or MGN",
    r"^fc\.0\.": "a ResNet with a further linear layer, such as torchreid's resnet50_fc512",
    r"^fc\.weight": "an ImageNet classifier",
    r"pool_layer\.p$": "a network with learned GeM pooling",
    r"^heads\.bottleneck\.1\.": "a network with a reduced embedding",
}


# The tensors of a file from `torch.save`. Nothing that the file names is imported or run.


class _Ignored:
    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_tensors(data: bytes) -> Tensors:
    """The model's, without the optimiser's."""
    try:
        _require_small(data)
        stand_ins = torch.serialization.safe_globals([(_Ignored, name) for name in NUMPY])
        # Files from Python 2 need the encoding, which PyTorch uses though it warns that it does not.
        with stand_ins, warnings.catch_warnings(action="ignore"):
            saved = torch.load(io.BytesIO(data), "cpu", weights_only=True, encoding="latin1")
    except (WeightsError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        if named := re.search(r"GLOBAL (\S{1,200})", str(error)):
            raise WeightsError(
                f"The file holds the Python object {named[1]}, and no code from a file is run. "
                "Save the weights alone, with torch.save(model.state_dict(), path)."
            ) from None
        raise WeightsError("The file is no PyTorch checkpoint, or it is damaged. Check its format.") from None
    state = saved.get("state_dict", saved.get("model", saved)) if isinstance(saved, dict) else None
    items = state.items() if isinstance(state, dict) else ()
    if tensors := {str(name): tensor for name, tensor in items if isinstance(tensor, torch.Tensor)}:
        return tensors
    raise WeightsError("The checkpoint holds no model: no tensors under `state_dict`, `model` or at its top.")


def _require_small(data: bytes) -> None:
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > LARGEST_BYTES:
                raise WeightsError(f"The checkpoint unpacks to more than {LARGEST_BYTES:,} bytes.")


def read_checkpoint(data: bytes, toolkit: Toolkit) -> Embedder:
    """The classifier, which has a row for each person, is left behind."""
    named = ((name.removeprefix("module."), tensor) for name, tensor in read_tensors(data).items())
    tensors = {name: tensor for name, tensor in named if not name.startswith(CLASSIFIERS)}
    _require_resnet50(tensors, toolkit)
    embedder = Embedder(NetworkRecipe(f"{toolkit}/resnet50", HEIGHT, WIDTH)).eval()
    if toolkit == "torchreid":
        embedder.neck.running_var = torch.full([embedder.dimension], 1 - embedder.neck.eps)  # it has no neck
        load_strictly(embedder.backbone.get_submodule("stages"), tensors, "the checkpoint")
        return embedder
    ours = {f"normalize.{name}": value for name, value in embedder.normalize.state_dict().items()}
    for name, tensor in tensors.items():
        if name in ("pixel_mean", "pixel_std") and tensor.numel() == 3:  # newer checkpoints leave them out
            ours[name.replace("pixel_", "normalize.")] = tensor.reshape(3, 1, 1) / 255
        else:
            neck = next((prefix for prefix in NECKS if name.startswith(prefix)), None)
            ours[name.replace(neck, "neck.") if neck else name.replace("backbone.", "backbone.stages.")] = (
                tensor
            )
    load_strictly(embedder, ours, "the checkpoint")
    return embedder


def _require_resnet50(tensors: Tensors, toolkit: Toolkit) -> None:
    found = (what for mark, what in OTHER_ARCHITECTURES.items() if any(re.search(mark, n) for n in tensors))
    own: Toolkit = "fast-reid" if section(tensors, "backbone.") else "torchreid"
    stages = section(tensors, "backbone.") or tensors
    if (what := next(found, None)) is None:
        if "layer1.0.conv2.weight" not in stages:
            what = f"an unknown architecture, whose first tensor is {next(iter(tensors), '')[:100]!r}"
        elif "layer1.0.conv3.weight" not in stages:
            what = "a ResNet-34" if "layer1.2.conv1.weight" in stages else "a ResNet-18"
        elif stages["layer1.0.conv2.weight"].shape != (64, 64, 3, 3):
            what = "a ResNeXt or a wide ResNet"
    if what:
        raise WeightsError(f"The checkpoint holds {what}. Only a plain ResNet-50 can be brought.")
    if own != toolkit:
        raise WeightsError(f"The checkpoint looks like {own}'s. Send it again with the format {own}.")
