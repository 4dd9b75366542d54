"""Built-in detection and tracking, against the ground truth of MOTChallenge sequences.

python -m benchmarks.video SEQUENCES/PETS09-S2L1 SEQUENCES/MOT16-09 --cache DIR

The cache holds each frame's detections with the CPU time that they took, so that a change to the
tracker or to the choice of crops is measured without detecting again. A change to what the detector sees
needs a new one.
"""

import json
import statistics
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image
from trackers.eval import box_iou, compute_hota_metrics

from benchmarks.machine import processor
from reidloop_engine.data.archives import open_source
from reidloop_engine.data.listing import is_image
from reidloop_engine.video.crops import Crop
from reidloop_engine.video.cutting import LazyDetector
from reidloop_engine.video.detector_files import DEFAULT_DETECTOR, DEFAULT_MEGAPIXELS, DetectorChoice
from reidloop_engine.video.frames import Detect, Floats, Frame, Sighting, image_frames
from reidloop_engine.video.mot_file import Rows, read_mot
from reidloop_engine.video.tracking import FoundTracks

MATCH_IOU = 0.5
SAMPLED = 3  # frames of each sequence, for the time of the detector without its savings


@dataclass
class CachedDetector:
    detect: Detect
    folder: Path
    seconds: float = 0  # of the bare detector, whenever it ran
    seconds_now: float = 0  # spent in here during this run
    is_warm: bool = False
    frames: list[int] = field(default_factory=list)

    def __call__(self, frame: Frame) -> Floats:
        entered = time.process_time()
        if not (path := self.folder / f"{frame.number}.json").exists():
            if not self.is_warm:
                self.detect(frame)  # loads the detector, which is not timed
            self.is_warm, began = True, time.process_time()
            found = {"boxes": self.detect(frame).tolist(), "seconds": time.process_time() - began}
            self.folder.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(found))
        found = json.loads(path.read_text())
        self.frames.append(frame.number)
        self.seconds += found["seconds"]
        self.seconds_now += time.process_time() - entered
        return np.array(found["boxes"], np.float32).reshape(-1, 5)


class Watched(FoundTracks):
    def __init__(self, detect: Detect, megapixels: float) -> None:
        super().__init__(detect, megapixels)
        self.seen: dict[int, list[Sighting]] = {}

    def sightings(self, frame: Frame) -> list[Sighting]:
        self.seen[frame.number] = super().sightings(frame)
        return self.seen[frame.number]


def person_in(crop: Crop, truth: Rows) -> int | None:
    there = truth[truth["frame"] == crop.frame]
    overlaps = box_iou(there["box"], crop.box[None], box_format="xyxy")[:, 0]
    return int(there["id"][overlaps.argmax()]) if overlaps.max(initial=0) >= MATCH_IOU else None


def hota(seen: dict[int, list[Sighting]], truth: Rows, frames: list[int]) -> float:
    true_ids, found_ids, overlaps = [], [], []
    for number in frames:
        there, boxes = truth[truth["frame"] == number], np.reshape([one.box for one in seen[number]], (-1, 4))
        true_ids.append(there["id"])
        found_ids.append(np.array([one.track for one in seen[number]], int))
        overlaps.append(box_iou(there["box"], boxes, box_format="xyxy"))
    return 100 * float(compute_hota_metrics(true_ids, found_ids, overlaps)["HOTA"])


def seconds_for(detect: Detect, frame: Frame) -> float:
    frame.picture.load()
    began = time.process_time()
    detect(frame)
    return time.process_time() - began


def measure(sequence: Path, detector: CachedDetector, plain: Detect, megapixels: float) -> dict[str, float]:
    with open_source(sequence) as files:
        truth, paths = read_mot(files["gt/gt.txt"], []), list(filter(is_image, files))
        follower, began = Watched(detector, megapixels), time.process_time()
        tracks = [passage.crops() for passage in follower.people(image_frames(files, paths), [])]
        besides = time.process_time() - began - detector.seconds_now
        sample = [*image_frames(files, paths)][len(paths) // (2 * SAMPLED) :: 1 + len(paths) // SAMPLED]
        plain_seconds = statistics.fmean(seconds_for(plain, frame) for frame in sample)
    seen = {
        number: [one for one in sightings if not follower.never_moved(one.track)]
        for number, sightings in follower.seen.items()
    }
    shown = [[person_in(crop, truth) for crop in crops] for crops in tracks]
    known = [counts for people in shown if (counts := Counter(filter(None, people)))]
    crops, matched = sum(map(len, shown)), sum(counts.total() for counts in known)
    of_one_person = sum(max(counts.values()) for counts in known)
    return {
        "frames": len(paths),
        "frames detected": len(detector.frames),
        "true tracks": len(set(truth["id"])),
        "kept tracks": len(tracks),
        "kept tracks for each true one": len(tracks) / len(set(truth["id"])),
        "crops": crops,
        "crops that match a true box, %": 100 * matched / crops,
        "purity of those crops, %": 100 * of_one_person / matched,
        "purity of all crops, %": 100 * of_one_person / crops,
        "true tracks with a crop, %": 100 * len(set().union(*known)) / len(set(truth["id"])),
        "HOTA on the detected frames": hota(seen, truth, detector.frames),
        "CPU seconds a detected frame": detector.seconds / len(detector.frames),
        "CPU seconds in all": detector.seconds + besides,
        "for a whole frame, unrounded": plain_seconds,
    }


def main(
    sequences: list[Path],
    cache: Annotated[Path, typer.Option(help="Where detections are kept between runs.")],
    detector: str = DEFAULT_DETECTOR,
    megapixels: float = DEFAULT_MEGAPIXELS,
) -> None:
    detect = LazyDetector(DetectorChoice(detector, megapixels))
    plain = LazyDetector(DetectorChoice(detector, megapixels, int8=False))
    plain(Frame(1, 0, 0, lambda: Image.new("RGB", (64, 64))))  # loads it, which is not timed
    typer.echo(f"{detector} at {megapixels} megapixels, on {processor()}")
    for sequence in sequences:
        folder = cache / detector.replace("/", "--") / str(megapixels) / sequence.name
        typer.echo(f"\n{sequence.name}")
        for name, figure in measure(sequence, CachedDetector(detect, folder), plain, megapixels).items():
            typer.echo(f"  {name:34} {figure:.4g}")


if __name__ == "__main__":
    typer.run(main)
