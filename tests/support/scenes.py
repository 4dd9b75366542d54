"""Frames with coloured figures, and a stand-in for the detector that finds them."""

import numpy as np
from PIL import Image, ImageDraw

from reidloop_services.models.detection import DetectorProcess
from tests.support.files import saved
from tests.support.video import COLOURS

LEFT, RIGHT = [100, 120, 60, 160], [412, 180, 44, 121]


def scene(*boxes, size=(640, 400)):
    image = Image.new("RGB", size, (120, 120, 120))
    for colour, (left, top, width, height) in zip(COLOURS, boxes, strict=False):
        ImageDraw.Draw(image).rectangle((left, top, left + width - 1, top + height - 1), colour)
    return image


def frame(*boxes, **options):
    return saved(scene(*boxes, **options), "PNG")


def find_figures(picture):
    pixels, rows = np.asarray(picture, np.int16), []
    for colour in COLOURS[:3]:
        ys, xs = np.nonzero(np.abs(pixels - np.int16(colour)).max(axis=2) < 40)
        if len(xs):
            rows.append((xs.min(), ys.min(), xs.max() + 1, ys.max() + 1, 0.99))
    doubtful = [(0, 0, 20, 50, 0.6 if rows else 0.4)]  # as a detector takes a traffic cone for a person
    return np.array(doubtful + rows[::-1], np.float32)


def stand_in_for_detector(monkeypatch, detect=find_figures):
    """Gives the list of the sizes that it was asked about."""
    asked = []
    monkeypatch.setattr(
        DetectorProcess, "__call__", lambda _, picture: (asked.append(picture.size), detect(picture))[1]
    )
    return asked
