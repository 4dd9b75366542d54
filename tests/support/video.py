"""Generated footage: coloured figures who walk across a grey scene. It shows no real person."""

import io
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageDraw, ImageOps

WIDTH, HEIGHT, BOX = 192, 128, (16, 40)
COLOURS = [(220, 30, 30), (30, 200, 30), (30, 30, 220), (220, 210, 30), (210, 30, 210), (30, 210, 210)]


@dataclass(frozen=True)
class Scene:
    """Person n, from 1, enters 8 frames after the one before, and walks for `walk` frames."""

    people: int = 3
    walk: int = 24
    speed: float = 4  # in pixels a frame
    frames: int = 40

    def boxes(self, frame):
        """Left, top, width and height by person, in pixels from 0. Frames count from 1."""
        ages = {person: frame - 1 - 8 * (person - 1) for person in range(1, self.people + 1)}
        return {
            person: (4 + round(age * self.speed), 2 + 42 * ((person - 1) % 3), *BOX)
            for person, age in ages.items()
            if 0 <= age < self.walk
        }

    def picture(self, frame):
        image = Image.new("RGB", (WIDTH, HEIGHT), (120, 120, 120))
        draw = ImageDraw.Draw(image)
        for person, (left, top, width, height) in self.boxes(frame).items():
            draw.rectangle((left, top, left + width - 1, top + height - 1), COLOURS[(person - 1) % 6])
            draw.rectangle((left + 4, top + 2, left + 11, top + 9), "white")  # a head, which shows what is up
            draw.rectangle((left + 2, top + 23 + frame % 7, left + 13, top + 27 + frame % 7), "black")
        return image

    def pictures(self):
        return map(self.picture, range(1, self.frames + 1))

    def mot(self, ending="0.9,-1,-1,-1"):
        return "".join(
            f"{frame},{person},{left + 1},{top + 1},{width},{height},{ending}\n"
            for frame in range(1, self.frames + 1)
            for person, (left, top, width, height) in self.boxes(frame).items()
        ).encode()

    def video(self, **options):
        return encode(self.pictures(), **options)

    def footage(self, *names):
        video, mot = self.video(), self.mot()
        return {
            f"{name}{ending}": data for name in names for ending, data in ((".mp4", video), (".txt", mot))
        }

    def detect(self, frame):
        """Stands in for the detector, and is never wrong."""
        boxes = [
            (x, y, x + width, y + height, 1) for x, y, width, height in self.boxes(frame.number).values()
        ]
        return np.array(boxes, np.float32).reshape(-1, 5)


def encode(
    pictures,
    format="mp4",
    codec="libx264",
    rate=30,
    rotation=0,
    mirrored=False,
    milliseconds=None,
    pixels="yuv420p",
    pixel_shape=None,
    x264="",
):
    """A phone stores `rotation` beside frames that lie on their side. `milliseconds` times each frame."""
    buffer, stream = io.BytesIO(), None
    with av.open(buffer, "w", format) as container:
        for index, picture in enumerate(pictures):
            stored = (ImageOps.mirror(picture) if mirrored else picture).rotate(-rotation, expand=True)
            frame = av.VideoFrame.from_image(stored)
            if stream is None:
                options = {"preset": "ultrafast", "crf": "16", "x265-params": "log-level=none:pools=none"}
                options |= {"x264-params": x264} if x264 else {}
                stream = container.add_stream(codec, rate, options, width=frame.width, height=frame.height)
                stream.pix_fmt = pixels
                stream.set_display_rotation(rotation, hflip=mirrored)
                if pixel_shape:
                    stream.codec_context.sample_aspect_ratio = Fraction(pixel_shape)
                if milliseconds:
                    stream.codec_context.time_base = Fraction(1, 1000)
            if milliseconds:
                frame.pts, frame.time_base = milliseconds(index), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return buffer.getvalue()


def person_in(jpeg):
    """Which of the six colours the crop shows, from 1. It must be an upright figure that fills the crop."""
    pixels = np.asarray(Image.open(io.BytesIO(jpeg)), float)
    assert pixels.shape[:2] == BOX[::-1]
    assert pixels[4:8, 6:10].min() > 170
    distances = np.abs(pixels[11:15, 2:-2].mean(axis=(0, 1)) - COLOURS).max(axis=1)
    assert distances.min() < 45
    return int(distances.argmin()) + 1
