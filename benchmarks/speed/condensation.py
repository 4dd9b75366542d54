"""Condensation, against the same loss for one person at a time on all layers."""

from dataclasses import replace
from typing import Annotated

import typer

from benchmarks.lifelong import Archives, Cache, load_recipe, run_stream
from benchmarks.sites import Sites
from benchmarks.stream import Stream
from benchmarks.studies import SHORT, SITES
from reidloop_engine.networks.pretrained import Pretrained

NAIVE = ["memory.people_per_batch=1", "memory.matched_blocks=null"]


def condensation(
    archives: Archives, cache: Cache, people: Annotated[int, typer.Option(help="In Market's memory.")] = 48
) -> None:
    """Each memory of Market is timed, and then replayed while CUHK03 is learned, on the short schedule."""
    settings = [*SHORT, f"memory.people={people}"]
    ours = Stream(Sites(archives, cache), SITES[:2], load_recipe("default", settings), Pretrained())
    streams = {"default": ours, "Naive": replace(ours, recipe=load_recipe("default", [*settings, *NAIVE]))}
    for stream in streams.values():  # both times come from this run
        stream.memory(0).path.unlink(missing_ok=True)
    times = {name: stream.memory(0).cost().seconds for name, stream in streams.items()}
    for name, stream in streams.items():
        last = run_stream(stream, [], last_only=True).updates[-1]
        typer.echo(
            f"{name}: {times[name]:.1f} s ({times[name] / times['default']:.1f}x), "
            f"then {last.map['market']:.1f} mAP on Market and {last.map['cuhk03']:.1f} on CUHK03."
        )
