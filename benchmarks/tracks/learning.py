"""One site learned twice from the same model, in as many steps: from its tracks, and with its true ids."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.lifelong import Cache, load_recipe
from benchmarks.sites import Sites
from benchmarks.stream import Stream
from benchmarks.tracks.truth import labelled_archive, read_truth
from reidloop.cli.uploads import Overrides
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.linking.site import Links
from reidloop_engine.networks.pretrained import Pretrained

Tracks = Annotated[Path, typer.Argument(exists=True, help="A zip of tracks, with query and gallery rows.")]
Truth = Annotated[
    Path, typer.Argument(exists=True, help="A CSV of each training image's path and person_id.")
]
Earlier = Annotated[Path | None, typer.Option(exists=True, help="The zip of a labelled site to learn first.")]


def streams(
    tracks: Path, truth: Path, cache: Path, earlier: Path | None, recipe: str, assignments: list[str] | None
) -> tuple[Stream, Stream]:
    """With true ids, and from tracks."""

    def ending_with(archive: Path) -> Stream:
        order = [str(one.resolve().with_suffix("")) for one in (earlier, archive) if one]
        return Stream(Sites(Path(), cache), order, load_recipe(recipe, assignments or []), Pretrained())

    return ending_with(labelled_archive(tracks, truth, cache)), ending_with(tracks)


def learn(
    tracks: Tracks,
    truth: Truth,
    cache: Cache,
    earlier: Earlier = None,
    recipe: str = "default",
    assignments: Overrides = None,
) -> None:
    """Compare learning from tracks with learning from true ids."""
    labelled, linked = streams(tracks, truth, cache, earlier, recipe, assignments)
    last = len(linked.order) - 1

    def score(stream: Stream, update: int, site: int) -> float:
        return stream.scores(stream.model(update), stream.order[site]).value().map

    model, ours, theirs = linked.model(last).value(), score(linked, last, last), score(labelled, last, last)
    typer.echo(
        f"After {model.trained.steps} steps: {ours:.1f} mAP from tracks, and {theirs:.1f} with true ids."
    )
    if earlier:
        before = score(labelled, 0, 1)
        typer.echo(
            f"From {before:.1f} before, that is {(ours - before) / (theirs - before):.0%} of the gain."
        )
        start, kept, baseline = score(linked, 0, 0), score(linked, 1, 0), score(labelled, 1, 0)
        typer.echo(
            f"The earlier site goes from {start:.1f} to {kept:.1f}, and with true ids to {baseline:.1f}."
        )
    else:
        typer.echo(f"That is {ours / theirs:.0%}.")
    assert model.links
    precision, recall = link_quality(linked.update(last).images, model.links, read_truth(truth))
    typer.echo(f"The last links have a precision of {precision:.0%} and a recall of {recall:.0%}.")
    ours, theirs = (stream.model(last).cost().processor_seconds for stream in (linked, labelled))
    typer.echo(
        f"Training takes {ours:.0f} processor seconds against {theirs:.0f}: {ours / theirs:.2f} times."
    )


def link_quality(images: ImageSet, links: Links, truth: Mapping[str, str]) -> tuple[float, float]:
    """Over all pairs of tracks. A track shows whom most of its crops show."""

    def pairs(names: Iterable[Hashable]) -> int:
        return sum(count * (count - 1) // 2 for count in Counter(names).values())

    shown = [
        Counter(truth[images.paths[i]] for i in own).most_common(1)[0][0] for own in images.by_track.values()
    ]
    linked = [links.people.get(track.key, track.key) for track in images.by_track]
    right = pairs(zip(shown, linked, strict=True))
    return right / max(1, pairs(linked)), right / max(1, pairs(shown))
