"""How well the label-free score follows mAP, over good candidates and some that were made bad on purpose."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
import typer

from benchmarks.cache import Stage
from benchmarks.lifelong import Cache
from benchmarks.stream import Model, Stream
from benchmarks.tracks.learning import Earlier, Tracks, Truth, streams
from reidloop.cli.uploads import Overrides
from reidloop_engine.data.image_set import ImageSet, Track
from reidloop_engine.evaluation.evaluate import score_images
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.training.task import Task
from reidloop_engine.update import Trained, train

BAD_STEPS, BAD_TRACKS = 40, 500
NOISE = 0.3  # of each matrix's own deviation


def gate(
    tracks: Tracks,
    truth: Truth,
    cache: Cache,
    earlier: Earlier = None,
    recipe: str = "default",
    assignments: Overrides = None,
) -> None:
    """Score candidates both ways. The held-out tracks are the test people's images, by person and camera."""
    labelled, linked = streams(tracks, truth, cache, earlier, recipe, assignments)
    site, last = linked.order[-1], len(linked.order) - 1
    untrained = Trained(Embedder.from_pretrained(linked.recipe.network, linked.pretrained), [], 0)
    candidates = {
        "The untrained backbone": Stage(
            cache, "untrained", linked.recipe.network, lambda: Model(untrained, 0)
        )
    }
    parent = linked.model(0) if earlier else candidates["The untrained backbone"]
    candidates |= {
        **({"The parent": parent} if earlier else {}),
        "From tracks": linked.model(last),
        "With true ids": labelled.model(last),
        "Each track as a person": _mislearned(linked, parent, "tracks", lambda track: track.key),
        "Each camera as a person": _mislearned(linked, parent, "cameras", lambda track: track.camera),
        "Tracks linked at random": _mislearned(linked, parent, "chance", lambda track: track.track_id),
        "From tracks, with noise on the weights": Stage(cache, "noise", NOISE, _noisy, (linked.model(last),)),
    }
    labels = linked.labels(site)
    rows = [row for row, label in enumerate(labels) if label.person_id and label.split == "gallery"]
    held_out = ImageSet(
        [labels[row]._replace(person_id="") for row in rows],
        bytes,
        tracks=[Track(labels[row].camera, labels[row].person_id) for row in rows],
    )
    typer.echo("| Candidate | mAP | Label-free score |\n|---|--:|--:|")
    figures = []
    for name, model in candidates.items():
        free = score_images(held_out, linked.vectors(model, site).value()[rows]).map
        figures.append((linked.scores(model, site).value().map, free))
        typer.echo(f"| {name} | {figures[-1][0]:.1f} | {free:.1f} |")
    orders = [
        np.sign(np.subtract.outer(one, one))[np.triu_indices(len(one), 1)] for one in np.transpose(figures)
    ]
    typer.echo(f"The two put {(orders[0] == orders[1]).sum()} of {len(orders[0])} pairs in the same order.")


def _mislearned(
    stream: Stream, parent: Stage[Model], name: str, person_of: Callable[[Track], str]
) -> Stage[Model]:
    update = stream.update(len(stream.order) - 1)
    recipe = replace(stream.recipe, train=replace(stream.recipe.train, steps=BAD_STEPS))
    tracks = sorted(update.images.by_track, key=lambda track: track.track_id)[:BAD_TRACKS]

    def compute(model: Model) -> Model:
        images = update.images.at([index for track in tracks for index in update.images.by_track[track]])
        named = [
            label._replace(person_id=person_of(track))
            for label, track in zip(images.labels, images.tracks, strict=True)
            if track
        ]
        return Model(train(Task(recipe, name, ImageSet(named, images.read)), model.trained.embedder), 0)

    return Stage(parent.folder, "mislearned", (name, update.domain, recipe), compute, (parent,))


def _noisy(model: Model) -> Model:
    embedder, random = copy.deepcopy(model.trained.embedder).cpu(), torch.Generator().manual_seed(0)
    for weight in (weight.data for weight in embedder.parameters() if weight.dim() > 1):
        weight += NOISE * weight.std() * torch.randn(weight.shape, generator=random)
    return Model(Trained(embedder, [], 0), 0)
