import json

import numpy as np
import pytest
import skimage.data
from PIL import Image

from reidloop_engine.errors import WeightsError
from reidloop_engine.video.cutting import LazyDetector
from reidloop_engine.video.detector import Window
from reidloop_engine.video.detector_files import FILES, DetectorChoice, Look
from reidloop_engine.video.frames import Frame
from tests.support.files import write_folder


def scene():
    picture = Image.new("RGB", (768, 512), "white")
    picture.paste(Image.fromarray(skimage.data.astronaut()).resize((256, 256)), (400, 200))
    return Frame(1, 0, 0, lambda: picture)


def test_the_real_detector_finds_a_person_from_the_pretrained_folder(tmp_path):
    real, padding = DetectorChoice().find(), {"do_pad": True, "pad_size": {"height": 480, "width": 480}}
    settings = json.loads((real / "preprocessor_config.json").read_text()) | padding  # as fine-tuned ones do
    write_folder({"preprocessor_config.json": json.dumps(settings).encode()}, tmp_path / "mine")
    for name in ("config.json", "model.safetensors"):
        (tmp_path / "mine" / name).symlink_to(real / name)
    detect = LazyDetector(DetectorChoice("mine", 0.2, tmp_path))
    first, second = (Look.at(scene(), np.float32([380, 180, 680, 480]), 100) for _ in range(2))
    first.batched = [second]
    for found in (detect(scene()), detect(first), second.found):
        [(left, top, right, bottom, _)] = found[found[:, 4] > 0.9]
        assert (left, top, right, bottom) == pytest.approx((407, 207, 582, 455), abs=25)


def test_a_window_has_no_more_pixels_than_its_people_need():
    size, everything, corner = (1920, 1080), np.float32([0, 0, 1920, 1080]), np.float32([0, 0, 200, 300])
    assert Window.around(everything, 50, size, 450_000).size == Window.whole(size, 450_000).size == (896, 512)
    assert Window.around(everything, 600, size, 450_000).size == (576, 320)
    window = Window.around(corner, 50, size, 450_000)
    assert (window.size, window.box.tolist()) == ((576, 320), [0, 0, 1236, 687])
    found = window.in_frame(np.float32([[0, 0, 0.5, 0.5, 1], [0.5, 0, 1, 0.5, 1]]))
    assert found.tolist() == [[0, 0, 618, 343.5, 1], [618, 0, 1236, 343.5, 0.5]], "the second may be cut off"


def test_files_that_are_no_detector_are_refused(tmp_path):
    write_folder(dict.fromkeys(FILES, b"{}"), tmp_path / "mine")
    with pytest.raises(WeightsError, match="mine cannot be loaded as an object detector"):
        LazyDetector(DetectorChoice("mine", folder=tmp_path))(None)


def test_a_detector_that_cannot_be_had_says_what_to_do():
    with pytest.raises(WeightsError, match=r"could not be downloaded.*REIDLOOP_PRETRAINED_DIR"):
        DetectorChoice("not a name").find()
