"""Linking very many tracks, whose vectors are made up."""

import resource
import time

import numpy as np
import typer

from reidloop_engine.linking.clustering import link
from reidloop_engine.search import unit_rows

TRACKS_A_PERSON, IN_ONE_FRAME = 4, 10


def scale(tracks: int = 100_000, cameras: int = 20, dimension: int = 384) -> None:
    """Time the linking, and give the whole process's peak of RAM."""
    random, people = np.random.default_rng(0), np.arange(tracks) // TRACKS_A_PERSON
    camera = random.integers(cameras, size=tracks)
    vectors = random.standard_normal((tracks, dimension), np.float32)
    vectors += random.standard_normal((people[-1] + 1, dimension), np.float32)[people]
    vectors += random.standard_normal((cameras, dimension), np.float32)[camera]
    vectors, starts = unit_rows(vectors), random.uniform(0, tracks / cameras, tracks)

    began = time.process_time()
    found = link(vectors, camera, np.stack([starts, starts + IN_ONE_FRAME / 2], axis=1))
    seconds, peak = (
        time.process_time() - began,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    )
    typer.echo(f"{tracks} tracks of {people[-1] + 1} people became {len(set(found))} people.")
    typer.echo(f"That took {seconds:.0f} processor seconds and {peak:.2f} GB.")
    typer.echo(f"A matrix of all pairs would take {4 * tracks**2 / 1e9:.0f} GB.")
