"""How ingest's time and memory grow: a generated site of Market-1501's size, against a multiple of it."""

import io
import multiprocessing
import resource
import tempfile
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

import typer
from PIL import Image

from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.image_set import write_pack
from reidloop_engine.data.ingest import ingest

# Images and people in each of Market-1501's splits.
MARKET = {"bounding_box_train": (12_936, 751), "query": (3_368, 750), "bounding_box_test": (15_913, 750)}
CAMERAS = 6
DRAWINGS = 256
Value = TypeVar("Value")


class Cost(NamedTuple):
    images: int
    reading_seconds: float  # of CPU time, to decode, check and split
    packing_seconds: float
    peak_megabytes: float


def write_site(path: Path, scale: float) -> None:
    """Drawing each image would take longer than ingest, so a few recur, with other quantisation tables."""
    drawings = []
    for person in range(DRAWINGS):
        buffer = io.BytesIO()
        Image.open(io.BytesIO(GeneratedSite(0).photo(person))).resize((64, 128)).save(buffer, "JPEG")
        drawings.append(buffer.getvalue())
    serial = 0
    with zipfile.ZipFile(path, "w") as archive:
        for folder, (images, people) in MARKET.items():
            count = max(2, round(people * scale))
            first = 1 if folder == "bounding_box_train" else 100_001
            for index in range(round(images * scale)):
                name = f"{first + index % count:04d}_c{1 + index // count % CAMERAS}s1_{index:06d}_00.jpg"
                archive.writestr(
                    f"{folder}/{name}", _variation(drawings[serial % DRAWINGS], serial // DRAWINGS)
                )
                serial += 1


def _variation(jpeg: bytes, number: int) -> bytes:
    """Other pixels for each number, so that ingest finds no copies."""
    changed, table = bytearray(jpeg), jpeg.index(b"\xff\xdb") + 5
    for position in range(4):
        changed[table + position] += number >> 3 * position & 7
    return bytes(changed)


def measure(path: Path) -> Cost:
    """The work of the ingest stage, without the store."""
    began = time.process_time()
    with ingest(path) as site:
        if site.report.errors:
            raise RuntimeError(site.report.errors[0])
        read = time.process_time()
        for images in filter(None, (site.train, site.evaluation)):
            with tempfile.TemporaryFile() as file:
                write_pack(images, file)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return Cost(site.report.images, read - began, time.process_time() - read, peak)


def _alone(work: Callable[[], Value]) -> Value:
    """In a new process, so that its peak is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work).result()


def main(
    factor: Annotated[float, typer.Option(min=1.1, help="How many times larger the second site is.")] = 10,
    scale: Annotated[float, typer.Option(min=0.005, help="The first site's size, in Markets.")] = 1,
) -> None:
    costs = []
    for size in (scale, scale * factor):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "site.zip")
            _alone(partial(write_site, path, size))
            costs.append(_alone(partial(measure, path)))
    small, large = costs
    print(f"{'':16}{'first':>10}{'second':>10}{'ratio':>8}")
    for field, one, other in zip(Cost._fields, small, large, strict=True):
        print(f"{field:16}{one:10.1f}{other:10.1f}{other / one:8.1f}")
    growth = (large.peak_megabytes - small.peak_megabytes) * 1e6 / (large.images - small.images)
    print(f"Memory grows by {growth:.0f} bytes an image.")


if __name__ == "__main__":
    typer.run(main)
