"""Each row of a classifier starts as its person's normalised mean embedding (DASK)."""

from collections.abc import Iterable, Sequence

import torch
from torch.nn import functional

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import decode
from reidloop_engine.networks import inference
from reidloop_engine.networks.classifier import Identifier
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.runtime import Runtime
from reidloop_engine.training.task import Person


def pooled_features(
    embedder: Embedder, images: Iterable[tuple[ImageSet, int]], runtime: Runtime
) -> torch.Tensor:
    decoded = (decode(found.read(index)) for found, index in images)
    return torch.cat([batch.pooled for batch in inference.features(embedder.eval(), decoded, runtime)])


def sample_people(
    embedder: Embedder, people: Sequence[Person], each: int, runtime: Runtime
) -> tuple[torch.Tensor, torch.Tensor]:
    """The pooled features of up to `each` images a person, and their labels."""
    samples = [(one, index) for one in people for index in one.indices[:: -(-len(one.indices) // each)]]
    pooled = pooled_features(embedder, ((one.images, index) for one, index in samples), runtime)
    return pooled, torch.tensor([one.label for one, _ in samples], device=runtime.device)


def set_neck(embedder: Embedder, pooled: torch.Tensor) -> None:
    """An unset neck would leave in what all people share."""
    embedder.neck.running_var, embedder.neck.running_mean = torch.var_mean(pooled, dim=0)


@torch.no_grad()
def set_rows(
    model: Identifier, centres: torch.Tensor | None, pooled: torch.Tensor, labels: torch.Tensor
) -> None:
    """The rows that `labels` name, and the same rows of the centre loss's `centres`."""
    rows, places, counts = labels.unique(return_inverse=True, return_counts=True)
    means = pooled.new_zeros(len(rows), pooled.shape[1]).index_add_(0, places, pooled) / counts[:, None]
    embeddings = model.embedder.neck(means)
    for branch in model.embedder.backbone.branches:
        model.classifier.weight[rows, branch.columns] = functional.normalize(embeddings[:, branch.columns])
    if centres is not None:
        centres[rows] = means
