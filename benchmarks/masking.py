"""How often a face stays sharp in the crops that are cut from MOTChallenge sequences.

python -m benchmarks.masking SEQUENCES/PETS09-S2L1 SEQUENCES/MOT16-09 --sheets DIR

Each sequence is cut by its true tracks, and by its public detections with the built-in tracker. The
sequences label no faces, so a face is taken to lie at a fixed place in its person's true box. That misses
a true box that is itself off-centre, which shows only on the contact sheets.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from PIL import Image, ImageDraw, ImageOps

from reidloop_engine.data.archives import Files, open_source
from reidloop_engine.data.images import decode
from reidloop_engine.data.listing import is_image
from reidloop_engine.data.masking import Box, blur, head_rectangle, head_region, mask_face
from reidloop_engine.video.crops import Crop, other_heads, passages
from reidloop_engine.video.frames import Floats, Follower, Frame, Sighting, areas, image_frames, shared_areas
from reidloop_engine.video.mot_file import GivenDetections, GivenTracks, Rows, read_mot
from reidloop_engine.video.tracking import FoundTracks

FACE = np.array([0.35, 0.04, 0.65, 0.13], np.float32)  # as shares of a true box
SHARP_SHARE = 0.5  # of a face, in the crop and not blurred
HIDDEN_BELOW = 0.25  # of a person in view, where the ground truth says
COLUMNS, ROWS, TILE = 15, 4, (96, 220)


class Watched:
    def __init__(self, follower: Follower) -> None:
        self.min_crops, self.is_over, self._follower = follower.min_crops, follower.is_over, follower
        self.seen: dict[int, list[Sighting]] = {}

    def sightings(self, frame: Frame) -> list[Sighting]:
        self.seen[frame.number] = self._follower.sightings(frame)
        return self.seen[frame.number]


class Cut(NamedTuple):
    crop: Crop
    others: list[Floats]  # the frame's other boxes, as the tracker gave them

    def masks(self) -> dict[str, list[Box]]:
        width, height = (self.crop.box[2:] - self.crop.box[:2]).tolist()
        band = head_region((width, height), tracked=True)
        return {
            "rectangle": [head_rectangle((width, height))],
            "band": [band],
            "band and other heads": [band, *other_heads(self.crop.box, self.others)],
        }


def cut(files: Files, paths: list[str], follower: Follower) -> Iterator[Cut]:
    watched = Watched(follower)
    for passage in passages(image_frames(files, paths), watched, []):
        for crop in passage.crops():
            yield Cut(crop, [one.box for one in watched.seen[crop.frame] if one.track != passage.track])


def shows_a_face(crop: Crop, masks: list[Box], truth: Rows) -> bool:
    boxes = truth[(truth["frame"] == crop.frame) & ~(truth["visible"] < HIDDEN_BELOW)]["box"]
    faces = np.tile(boxes[:, :2] - crop.box[:2], 2) + FACE * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    inside = faces.clip(0, np.tile(crop.box[2:] - crop.box[:2], 2))
    blurred = shared_areas(inside, np.array(masks, np.float32))
    covered = blurred[:, 0] + blurred[:, 1:].max(1, initial=0)  # other heads may overlap, but not the band
    return bool((areas(inside) - covered >= SHARP_SHARE * areas(faces)).any())


def write_sheets(cuts: list[Cut], frames: dict[int, Frame], stem: Path) -> None:
    """One seeded sample, with the fixed rectangle and as it is kept. These show real people."""
    sample = [cuts[index].crop for index in np.random.default_rng(0).permutation(len(cuts))[: COLUMNS * ROWS]]

    def with_rectangle(crop: Crop) -> Image.Image:
        left, top, right, bottom = map(round, crop.box.tolist())
        picture = frames[crop.frame].load().crop((left, top, right, bottom))
        return blur(picture, head_rectangle(picture.size))

    for name, pictures in (
        ("rectangle", map(with_rectangle, sample)),
        ("kept", (mask_face(decode(crop.jpeg), tracked=True) for crop in sample)),
    ):
        sheet = Image.new("RGB", (COLUMNS * TILE[0], ROWS * TILE[1]), "white")
        for number, picture in enumerate(pictures):
            left, top = number % COLUMNS * TILE[0], number // COLUMNS * TILE[1]
            sheet.paste(ImageOps.contain(picture, (TILE[0] - 4, TILE[1] - 14)), (left, top + 12))
            ImageDraw.Draw(sheet).text((left, top), str(number), "black")
        sheet.save(f"{stem}-{name}.png")


def main(
    sequences: list[Path],
    sheets: Annotated[Path | None, typer.Option(help="A folder for contact sheets.")] = None,
) -> None:
    for sequence in sequences:
        with open_source(sequence) as files:
            truth, found = (read_mot(files[f"{name}/{name}.txt"], []) for name in ("gt", "det"))
            paths = list(filter(is_image, files))
            followers: dict[str, Follower] = {
                "truth": GivenTracks(truth),
                "detections": FoundTracks(GivenDetections(found), None),
            }
            for source, follower in followers.items():
                cuts = list(cut(files, paths, follower))
                typer.echo(f"{sequence.name}, {source}: {len(cuts)} crops")
                for mask in cuts[0].masks():
                    sharp = sum(shows_a_face(one.crop, one.masks()[mask], truth) for one in cuts)
                    typer.echo(f"  {mask:22} {sharp:4} with a sharp face, {sharp / len(cuts):.1%}")
                if sheets:
                    sheets.mkdir(parents=True, exist_ok=True, mode=0o700)
                    frames = {frame.number: frame for frame in image_frames(files, paths)}
                    write_sheets(cuts, frames, sheets / f"{sequence.name}-{source}")


if __name__ == "__main__":
    typer.run(main)
