"""Several sites in one training run, and each one's share of what it leaves."""

import copy
from collections.abc import Mapping
from dataclasses import replace

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.errors import DataError
from reidloop_engine.linking.links import has_unnamed_tracks
from reidloop_engine.networks.classifier import Identifier
from reidloop_engine.training.task import Task, multi_source_task


def joined(task: Task, sites: Mapping[str, ImageSet]) -> Task:
    """The task, with these sites' images in place of its own."""
    for name, images in sites.items():
        if has_unnamed_tracks(images):
            raise DataError(f"{name} has tracks without person ids, so learn it in an update of its own.")
    whole = multi_source_task(task.recipe, list(sites.values()))
    return replace(task, images=whole.images, sources=whole.sources, source_names=list(sites))


def with_rows_first(checkpoint: Identifier, first_row: int) -> Identifier:
    """Condensation expects its site's people in the classifier's first rows. No loss minds the order."""
    turned = copy.deepcopy(checkpoint)
    turned.classifier.weight.data = turned.classifier.weight.data.roll(-first_row, 0)
    return turned
