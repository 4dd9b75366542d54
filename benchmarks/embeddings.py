"""Real embeddings, for the benchmarks of search."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from benchmarks.cache import Stage
from benchmarks.lifelong import short_default
from benchmarks.sites import Sites
from benchmarks.stream import Stream
from benchmarks.studies import SITES
from reidloop_engine.evaluation.evaluate import embed_set
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.runtime import Runtime
from reidloop_engine.search import Vectors
from reidloop_engine.starter.weights import DIFFERENCE, load_starter


class Embedded(NamedTuple):
    vectors: Vectors
    person_id: npt.NDArray[np.str_]
    camera: npt.NDArray[np.str_]
    split: npt.NDArray[np.str_]


def embedded(archives: Path, cache: Path, site: str) -> Embedded:
    """The site's evaluation set, as `default` sees it after learning Market."""
    stream = Stream(Sites(archives, cache), SITES, short_default(), Pretrained())
    columns = map(np.array, zip(*stream.labels(site), strict=True))
    return Embedded(stream.vectors(stream.model(0), site).value(), *columns)


def embedded_by_starter(archives: Path, cache: Path, site: str) -> Embedded:
    """The site's evaluation set, as a new installation sees it. It needs no training."""
    return _embedded_by(lambda: load_starter(Pretrained()), DIFFERENCE, Sites(archives, cache), site)


def embedded_by_export(weights: Path, archives: Path, cache: Path, site: str) -> Embedded:
    """The site's evaluation set, as a version that was exported as safetensors sees it."""
    return _embedded_by(
        lambda: Embedder.from_bytes(weights.read_bytes()), weights, Sites(archives, cache), site
    )


def _embedded_by(load: Callable[[], Embedder], file: Path, sites: Sites, site: str) -> Embedded:
    images = sites.open(pack := sites.pack(site, "evaluation"))
    settings = pack, zlib.crc32(file.read_bytes())
    vectors = Stage(sites.cache, "vectors", settings, lambda: embed_set(load(), images, Runtime.detect()))
    return Embedded(vectors.value(), *map(np.array, zip(*images.labels, strict=True)))
