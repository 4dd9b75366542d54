"""What a candidate loses on a site, estimated without a photograph.

Probes are drawn people in the colours of the site's memory. They are never replayed.
"""

import numpy as np
import torch

from reidloop_engine import pixels
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.drawing.people import drawn_strangers
from reidloop_engine.evaluation.metrics import shortened
from reidloop_engine.memory.nobody import COLOUR_GRID, coarse, in_colours_like
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import Embedders
from reidloop_engine.runtime import Runtime
from reidloop_engine.training.losses import disagreement

PROBES = drawn_strangers([15], 128)
MOST_MEMORY_IMAGES = 500
MAP_FOR_DISAGREEMENT = 70  # fitted on Market-1501


def estimate_loss(parent: Embedder, candidate: Embedder, memory: ImageSet | None, runtime: Runtime) -> float:
    """In mAP, from how far the two disagree on which probes are alike.

    It cannot tell a change for the better from one for the worse. The two may be of different networks.
    With no memory, the probes keep their own colours.
    """
    colours = None
    if memory:
        rows = range(0, len(memory), -(-len(memory) // MOST_MEMORY_IMAGES))
        colours = torch.cat(
            [coarse(pixels.load(memory, [row], parent.network) / 255, COLOUR_GRID) for row in rows]
        )
    before, after = (_vectors(model, colours, runtime) for model in (parent, candidate))
    return shortened(MAP_FOR_DISAGREEMENT * disagreement(after, before).nan_to_num(1).clamp(0, 1).item())


def _vectors(model: Embedder, colours: torch.Tensor | None, runtime: Runtime) -> torch.Tensor:
    probes = pixels.load(PROBES, range(len(PROBES)), model.network) / 255
    if colours is not None:
        probes = in_colours_like(colours, probes, np.random.default_rng(15))
    return torch.from_numpy(Embedders([model], runtime)(probes.to(runtime.device))[0]).double()
