"""Real embeddings, for the benchmarks of search."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from benchmarks.lifelong import half_schedule
from benchmarks.sites import Sites
from benchmarks.stream import Stream
from benchmarks.studies import SITES
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.search import Vectors


class Embedded(NamedTuple):
    vectors: Vectors
    person_id: npt.NDArray[np.str_]
    camera: npt.NDArray[np.str_]
    split: npt.NDArray[np.str_]


def embedded(archives: Path, cache: Path, site: str) -> Embedded:
    """The site's evaluation set, as `default` sees it after learning Market."""
    stream = Stream(Sites(archives, cache), SITES, half_schedule(), Pretrained())
    columns = map(np.array, zip(*stream.labels(site), strict=True))
    return Embedded(stream.vectors(stream.model(0), site).value(), *columns)
