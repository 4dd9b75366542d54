import pytest
import skimage.data
from PIL import Image

from reidloop_engine.errors import WeightsError
from reidloop_engine.video.cutting import LazyDetector
from reidloop_engine.video.detector_files import FILES, DetectorChoice
from reidloop_engine.video.frames import Frame
from tests.support.files import write_folder


def test_the_real_detector_finds_a_person_from_the_pretrained_folder(tmp_path):
    (tmp_path / "mine").symlink_to(DetectorChoice().find())
    scene = Image.new("RGB", (768, 512), "grey")
    scene.paste(Image.fromarray(skimage.data.astronaut()), (256, 0))
    found = LazyDetector(DetectorChoice("mine", 0.06, tmp_path))(Frame(1, 0, 0, lambda: scene))
    [(left, top, right, bottom, _)] = found[found[:, 4] > 0.9]
    assert (left, top, right, bottom) == pytest.approx((270, 15, 620, 510), abs=50)


def test_files_that_are_no_detector_are_refused(tmp_path):
    write_folder(dict.fromkeys(FILES, b"{}"), tmp_path / "mine")
    with pytest.raises(WeightsError, match="mine cannot be loaded as an object detector"):
        LazyDetector(DetectorChoice("mine", folder=tmp_path))(None)


def test_a_detector_that_cannot_be_had_says_what_to_do():
    with pytest.raises(WeightsError, match=r"could not be downloaded.*REIDLOOP_PRETRAINED_DIR"):
        DetectorChoice("not a name").find()
