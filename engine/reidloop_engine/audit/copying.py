"""How near images come to the photographs of their person."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from reidloop_engine.audit.report import Resemblance
from reidloop_engine.data.masking import HEAD
from reidloop_engine.memory.similarity import ssim_table
from reidloop_engine.runtime import Runtime


def _head(maps: torch.Tensor) -> torch.Tensor:
    height, width = maps.shape[-2:]
    left, top, right, bottom = (
        round(share * side) for share, side in zip(HEAD, (width, height) * 2, strict=True)
    )
    return maps[..., top : max(bottom, top + 1), left:right]


def _perceptual_table(ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
    """The mean cosine distance between features at each position, as in LPIPS without learned weights."""
    return 1 - ours.flatten(1) @ theirs.flatten(1).T / ours[0, 0].numel()


def nearest_photographs(
    images: torch.Tensor, photographs: torch.Tensor, extractor: nn.Module, runtime: Runtime
) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows of SSIM, head SSIM, distance and head distance: for each image, and for the first photograph.

    That photograph is compared with the others, and has no row where there are none.
    """
    asked = torch.cat([images, photographs[:1]])
    with torch.no_grad(), runtime.autocast():
        maps = functional.normalize(extractor(torch.cat([images, photographs])).float())
    ours, theirs = maps[: len(asked)], maps[len(images) :]
    likenesses = torch.stack(
        [
            ssim_table(asked, photographs),
            ssim_table(_head(asked), _head(photographs)),
            -_perceptual_table(ours, theirs),
            -_perceptual_table(_head(ours), _head(theirs)),
        ],
        dim=2,
    )
    likenesses[-1, 0] = -torch.inf
    rows = likenesses.amax(1).cpu() * torch.tensor([1, 1, -1, -1])
    return rows[:-1], rows[-1:] if len(photographs) > 1 else rows[:0]


def summarise(rows: Sequence[torch.Tensor]) -> Resemblance | None:
    table = torch.cat(list(rows))
    if not len(table):
        return None
    whole, *others = table.median(0).values.tolist()
    return Resemblance(*(round(figure, 3) for figure in (whole, table[:, 0].max().item(), *others)))
