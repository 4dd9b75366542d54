"""What a candidate loses on a site, estimated without a photograph.

Probes are made-up figures in the colours of the site's memory. They are drawn anew, and never replayed.
"""

import numpy as np
import torch

from reidloop_engine import pixels
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.evaluation.metrics import shortened
from reidloop_engine.memory.nobody import COLOUR_GRID, coarse, draw_figures
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import BATCH_SIZE, embed_pixels
from reidloop_engine.runtime import Runtime

PROBES = 192
MOST_MEMORY_IMAGES = 500
MAP_FOR_DISAGREEMENT = 70  # fitted on Market-1501


def estimate_loss(parent: Embedder, candidate: Embedder, memory: ImageSet, runtime: Runtime) -> float | None:
    """In mAP, from how far the two disagree on which probes are alike. None for a memory with no image.

    It cannot tell a change for the better from one for the worse. The two may be of different networks.
    """
    if not len(memory):
        return None
    rows = range(0, len(memory), -(-len(memory) // MOST_MEMORY_IMAGES))
    colours = torch.cat(
        [coarse(pixels.load(memory, [row], parent.network) / 255, COLOUR_GRID) for row in rows]
    )
    before, after = (_similarities(model, colours, runtime) for model in (parent, candidate))
    agreement = torch.corrcoef(torch.stack([before, after]))[0, 1].nan_to_num(0).item()
    return shortened(MAP_FOR_DISAGREEMENT * min(1, max(0, 1 - agreement)))


def _similarities(model: Embedder, colours: torch.Tensor, runtime: Runtime) -> torch.Tensor:
    model, size = runtime.place(model).eval(), (model.network.height, model.network.width)
    probes = draw_figures(colours, PROBES, size, np.random.default_rng(15)).to(runtime.device)
    vectors = (
        torch.cat([embed_pixels(model, some, runtime) for some in probes.split(BATCH_SIZE)]).cpu().double()
    )
    return (vectors @ vectors.T)[*torch.triu_indices(PROBES, PROBES, 1)]
