"""Faces that the head rectangle would miss. Noise stands for a face, since blurring flattens it."""

import io

import numpy as np
import pytest
from PIL import Image

from reidloop_engine import pixels
from reidloop_engine.data.images import decode, encode_png
from reidloop_engine.data.ingest import ingest
from reidloop_engine.data.masking import mask_face
from reidloop_engine.recipes.named import QUICK
from reidloop_engine.video.crops import passages
from reidloop_engine.video.frames import Frame
from reidloop_engine.video.mot_file import ROW, GivenTracks
from tests.support.files import zipped


def noise(width, height, seed=0):
    grey = np.random.default_rng(seed).integers(0, 256, (height // 4, width // 4), np.uint8)
    return Image.fromarray(grey).resize((width, height), Image.Resampling.NEAREST).convert("RGB")


def is_sharp(image, left, top, right, bottom):
    """The part is given in shares of the image."""
    box = np.array([left, top, right, bottom]) * (image.size * 2)
    return np.asarray(image.crop(tuple(box.round().astype(int))), float).std() > 30


def test_a_crop_that_is_cut_off_loses_its_whole_top():
    upper_body, sliver = mask_face(noise(96, 96)), mask_face(noise(32, 160))
    assert not is_sharp(upper_body, 0, 0.25, 1, 0.48)
    assert not is_sharp(sliver, 0, 0, 0.2, 0.2)
    assert is_sharp(upper_body, 0, 0.55, 1, 1)
    assert not is_sharp(mask_face(noise(200, 16)), 0, 0, 1, 1)


@pytest.mark.parametrize(("person", "track"), [(True, False), (True, True), (False, True)])
def test_a_tracks_crops_are_masked_to_their_edges_in_all_that_is_kept(person, track):
    rows = [
        (f"{n}-{camera}-{shot}.png", n, camera) for n in range(20) for camera in "ab" for shot in range(3)
    ]
    files = {path: encode_png(noise(64, 128, seed)) for seed, (path, *_) in enumerate(rows)}
    lines = (f"{path},{n if person else ''},{camera},{n if track else ''}" for path, n, camera in rows)
    files["manifest.csv"] = "\n".join(["path,person_id,camera,track_id", *lines]).encode()
    with ingest(io.BytesIO(zipped(files))) as site:
        condensed = pixels.to_png(pixels.load(site.train, [0], QUICK.network, masked=True)[0])
        for kept in map(decode, (site.evaluation.read(0), condensed)):
            assert (is_sharp(kept, 0, 0, 0.2, 0.22), is_sharp(kept, 0, 0.3, 1, 1)) == (not track, True)


def test_a_bystanders_head_is_blurred_as_the_crop_is_cut():
    tall, child = (1, 1, [0, 0, 200, 600], 1, 1), (1, 2, [100, 300, 300, 700], 1, 1)
    frames = [Frame(1, 0, 1, lambda: noise(200, 352).resize((400, 704)))]
    (crop,), _ = (one.crops() for one in passages(frames, GivenTracks(np.array([tall, child], ROW)), []))
    picture = decode(crop.jpeg)
    assert not is_sharp(picture, 0.52, 0.51, 1, 0.62)
    assert is_sharp(picture, 0, 0.51, 0.48, 0.62)
    assert is_sharp(picture, 0, 0, 1, 0.25), "training and galleries get the person's own head"
