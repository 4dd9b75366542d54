"""Cutting the person out of a whole frame or a photo, by the user's box or by the detector."""

import multiprocessing
import os
import re
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from math import isclose
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import Any

import numpy as np
import structlog
from PIL import Image

from reidloop_engine.data import images
from reidloop_engine.errors import EngineError, ImageError
from reidloop_engine.video.cutting import LazyDetector
from reidloop_engine.video.detector_files import DetectorChoice
from reidloop_engine.video.frames import Floats, Frame
from reidloop_services.core.errors import BusyError, InvalidError, UnavailableError
from reidloop_services.core.settings import Settings
from reidloop_services.core.timeouts import STATEMENT_WAITS, OverdueError, current_budget
from reidloop_services.models.schemas import Box, DetectedPerson, Photo

NUMBER = r"\s*(-?[0-9]{1,7}(?:\.[0-9]{1,20})?)\s*"
BOX = re.compile(rf"\s*\[?{','.join([NUMBER] * 4)}\]?\s*")
GIVE_A_BOX = "Give the person's box as left,top,width,height (`--box`)."

WIDE, TALL = 1.2, 2.4  # No person's crop is wider for its height, and no phone's screen is taller.
UPRIGHT_CAMERAS = (4 / 3, 3 / 2, 16 / 9)
SMALLEST_FRAME, NARROWEST_PHOTO, WIDEST_CROP = (320, 180), 360, 720
NARROWEST_SQUARE, NEARLY_SQUARE = 576, 1.25  # as from a fisheye, a turned camera or a half-width recording
DETECTED_PIXELS, LONGEST_CUT = 4_200_000, 1024  # Both are more than any setting or network looks at.

# Detectors differ in how high their scores run, so a person must also be nearly as sure as the surest.
LEAST_CONFIDENCE, CONFIDENCE_MARGIN = 0.5, 0.15
FILLED_HEIGHT, FILLED_AREA = 0.8, 0.5
BOXES_NAMED = 20

SHARE_OF_PLACES = 8  # One in so many of search's places may wait for the detector.
CUT_AT_ONCE = 2
LOADING_SECONDS, RETRY_SECONDS, LOOK_SECONDS = 900, 60, 0.2


class SeveralPeopleError(InvalidError):
    def __init__(self, image: str, people: list[DetectedPerson]) -> None:
        boxes = "; ".join(",".join(map(str, one.box)) for one in people[:BOXES_NAMED])
        super().__init__(
            "several_people",
            f"{image} shows {len(people)} people. Choose one by their box (`--box`). "
            f"From left to right, they are at {boxes}{' and so on' * (len(people) > BOXES_NAMED)}.",
        )
        self.people = people


class NoDetectorError(UnavailableError):
    def __init__(self, cause: str) -> None:
        super().__init__("detector_unavailable", f"{GIVE_A_BOX} The detector cannot find people now: {cause}")


def parse_box(text: str) -> Box | None:
    """Reads a form's field, where an empty one means none."""
    if not text.strip():
        return None
    if found := BOX.fullmatch(text):
        left, top, width, height = (round(float(number)) for number in found.groups())
        if min(width, height) >= images.MIN_SIDE:
            return [left, top, width, height]
    raise InvalidError(
        "invalid_box",
        f"{text[:60]!r} is not a box. Give left,top,width,height in the image's pixels, such as "
        f"412,180,44,121, with at least {images.MIN_SIDE} pixels a side.",
    )


def is_crop(width: int, height: int) -> bool:
    """Tells by size and shape alone, so that a crop never waits for the detector, nor needs it."""
    if width * height > images.MAX_PIXELS:
        return False
    if width >= WIDE * height:
        return width < SMALLEST_FRAME[0] or height < SMALLEST_FRAME[1]
    if width >= WIDEST_CROP:
        return height > TALL * width
    if width >= NARROWEST_SQUARE and height <= NEARLY_SQUARE * width:
        return False
    is_a_cameras = any(isclose(height / width, shape, rel_tol=0.005) for shape in UPRIGHT_CAMERAS)
    return width < NARROWEST_PHOTO or not is_a_cameras


# The detector has a process of its own. There it yields the CPU to searches, its imports hold no lock of
# theirs, and a pass that hangs can be ended.


def _answer_pictures(pipe: Connection, choice: DetectorChoice, niceness: int) -> None:
    """Sends the boxes of each picture, or else why there are none, until the API has gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(niceness)
    detect = LazyDetector(choice)
    with suppress(EOFError, ConnectionError):
        while True:
            try:
                pipe.send(detect(Frame(1, 0, 0, pipe.recv().copy)))
            except EngineError as error:
                pipe.send(str(error))


class DetectorProcess:
    """It starts at the first picture, and again after a crash. One thread at a time may call it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._child: tuple[BaseProcess, Connection] | None = None
        self._failure, self._next_try = "", 0.0
        self.loading_since: float | None = None

    def __call__(self, picture: Image.Image) -> Floats:
        if monotonic() < self._next_try:
            raise NoDetectorError(self._failure)
        process, pipe = self._child if self._child and self._child[0].is_alive() else self._start()
        seconds = LOADING_SECONDS if self.loading_since else STATEMENT_WAITS * self._settings.wait_seconds
        deadline = threading.Timer(seconds, process.kill)
        deadline.daemon = True
        deadline.start()
        try:
            pipe.send(picture)
            reply: Floats | str = pipe.recv()
        except (EOFError, OSError):
            reply = "its process crashed or hung. Try again in a minute."
        finally:
            deadline.cancel()
            self.loading_since = None
        if isinstance(reply, str):
            structlog.get_logger().warning("no detector", cause=reply)
            self._failure, self._next_try = reply, monotonic() + RETRY_SECONDS
            self.stop()
            raise NoDetectorError(reply)
        return reply

    def stop(self) -> None:
        if self._child:
            self._child[0].kill()

    def _start(self) -> tuple[BaseProcess, Connection]:
        spawning = multiprocessing.get_context("spawn")
        ours, theirs = spawning.Pipe()
        # Somebody waits for it, so it goes before an update's stages.
        arguments = (theirs, self._settings.detector_choice, 2 * self._settings.update_niceness // 3)
        process = spawning.Process(target=_answer_pictures, args=arguments, daemon=True)
        with theirs:
            process.start()
        self._child, self.loading_since = (process, ours), monotonic()
        return self._child


class PersonFinder:
    """Any number of threads may call it. It shares no queue or decoder with searches by crop."""

    def __init__(self, settings: Settings) -> None:
        self._detector, self._turns = DetectorProcess(settings), ThreadPoolExecutor(1, "detector")
        self._cutters = ThreadPoolExecutor(CUT_AT_ONCE, "cutter")
        self._places = threading.Semaphore(max(1, settings.max_queued_requests // SHARE_OF_PLACES))
        self._seconds = STATEMENT_WAITS * settings.wait_seconds

    def close(self) -> None:
        self._turns.shutdown(wait=False, cancel_futures=True)
        self._detector.stop()

    def people_in(self, photo: Photo) -> list[DetectedPerson]:
        """Lists them from left to right."""
        with _naming(photo.name):
            return self._people_in(photo)

    def crops(self, photos: Sequence[Photo], boxes: Sequence[Box | None]) -> list[Photo]:
        """Gives a crop of one person for each image. An image that is a crop already stays as it is."""
        crops = []
        for number, (photo, box) in enumerate(zip(photos, boxes, strict=True), 1):
            name = f"Image {number} ({photo.name})"
            with _naming(name):
                crops.append(self._cut(photo, box) if box else self._person_of(photo, name))
        return crops

    def _person_of(self, photo: Photo, name: str) -> Photo:
        size = images.photo_size(photo.content)
        if size is None or is_crop(*size):  # Embedding says what is wrong with an image that has no size.
            return photo
        width, height = size
        may_be_crop = width < WIDE * height
        try:
            people = self._people_in(photo)
        except NoDetectorError:
            if not may_be_crop:
                raise
            return self._whole(photo, size, "The detector cannot be had now, so the whole image was used.")
        if may_be_crop and not people:
            return self._whole(photo, size, "The detector found nobody, so the whole image was used.")
        if may_be_crop and sum(_fills(one.box, size) for one in people) == 1:
            return self._whole(photo, size, None)  # It is their crop, whoever stands behind them.
        if not people:
            raise InvalidError("no_person", f"The detector found nobody in {name}. {GIVE_A_BOX}")
        if len(people) > 1:
            raise SeveralPeopleError(name, people)
        return self._cut(photo, people[0].box)

    def _whole(self, photo: Photo, size: tuple[int, int], note: str | None) -> Photo:
        box = [0, 0, *size]
        usable = self._cut(photo, box) if size[0] * size[1] > images.MAX_PIXELS else photo
        return usable._replace(box=box, box_note=note)

    def _cut(self, photo: Photo, box: Box) -> Photo:
        cutting = self._cutters.submit(_cut_out, photo, box)
        self._await(cutting, "other requests' images to be decoded")
        return cutting.result()

    def _people_in(self, photo: Photo) -> list[DetectedPerson]:
        if not self._places.acquire(blocking=False):
            detail = f"Too many images wait for the detector. Nothing was done. Try again. {GIVE_A_BOX}"
            raise BusyError("busy", detail)
        try:
            looking = self._turns.submit(self._look, photo)
            self._await(looking, "the detector", needs_detector=True)
            return looking.result()
        finally:
            self._places.release()

    def _look(self, photo: Photo) -> list[DetectedPerson]:
        picture, size = images.decode_photo(photo.content, DETECTED_PIXELS)
        rows = self._detector(picture)
        least = max(LEAST_CONFIDENCE, rows[:, 4].max(initial=0) - CONFIDENCE_MARGIN)
        people = []
        for row in rows[rows[:, 4] >= least]:
            corners = (row[:4].reshape(2, 2) * np.divide(size, picture.size)).clip(0, size).round()
            box = [int(value) for value in (*corners[0], *corners[1] - corners[0])]
            if min(box[2:]) >= images.MIN_SIDE:
                people.append(DetectedPerson(box=box, confidence=round(float(row[4]), 3)))
        return sorted(people, key=lambda one: one.box)

    def _await(self, work: Future[Any], what: str, *, needs_detector: bool = False) -> None:
        """This wait has a deadline of its own, since a pass on a CPU can outlast that of a search."""
        budget, began = current_budget(), monotonic()
        try:
            while not wait([work], LOOK_SECONDS).done:
                budget.require_wanted()
                budget.note_progress()
                loading_since = self._detector.loading_since if needs_detector else None
                if loading_since and monotonic() > min(began, loading_since) + self._seconds:
                    raise NoDetectorError("it is still being downloaded or loaded. Try again shortly.")
                if monotonic() > began + self._seconds:
                    raise OverdueError(what, self._seconds)
            budget.require_wanted()
            budget.note_progress()
        finally:
            work.cancel()


def _fills(box: Box, size: tuple[int, int]) -> bool:
    return box[3] >= FILLED_HEIGHT * size[1] and box[2] * box[3] >= FILLED_AREA * size[0] * size[1]


def _cut_out(photo: Photo, box: Box) -> Photo:
    """A tracker's box may pass the edge. One that lies mostly outside was meant for another image."""
    picture, size = images.decode_photo(photo.content)
    left, top, width, height = box
    corners = np.array([[left, top], [left + width, top + height]]).clip(0, size)
    inside = corners[1] - corners[0]
    if inside.min() < images.MIN_SIDE or 2 * inside.prod() < width * height:
        raise InvalidError(
            "invalid_box",
            f"The box {left},{top},{width},{height} lies mostly outside {photo.name}, which has "
            f"{size[0]}x{size[1]} pixels. Give left,top,width,height, and not two corners.",
        )
    left, top, right, bottom = (corners * np.divide(picture.size, size)).round().astype(int).ravel().tolist()
    crop = picture.crop((left, top, right, bottom))
    crop.thumbnail((LONGEST_CUT, LONGEST_CUT))
    if min(crop.size) < images.MIN_SIDE:  # The photo or the crop was scaled down.
        crop = crop.resize((max(crop.width, images.MIN_SIDE), max(crop.height, images.MIN_SIDE)))
    return Photo(photo.name, images.encode_png(crop), [*corners[0].tolist(), *inside.tolist()])


@contextmanager
def _naming(image: str) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        raise ImageError(f"{image} cannot be used: {error}. Send another.") from None
