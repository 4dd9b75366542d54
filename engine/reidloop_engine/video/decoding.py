"""Decoding a video with PyAV, one frame at a time."""

import math
import os
from collections.abc import Container, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import count
from typing import IO

import av
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from av.video import VideoFrame, VideoStream
from PIL import ImageOps
from PIL.Image import Image, Resampling, fromarray

from reidloop_engine.data.images import MAX_PIXELS, flatten
from reidloop_engine.errors import DataError
from reidloop_engine.video.frames import Frame

# FFmpeg goes by content, and would follow a playlist named gate.mp4 to other files and to URLs.
# So these are the containers that hold their own frames, whichever ending a recorder gave them.
ONLY_THIS_FILE = {
    "format_whitelist": "mov,matroska,avi,asf,flv,live_flv,mpeg,mpegts,mxf,ogg,nut,ivf,dv,wtv,rm,"
    "dhav,hxvs,ifv,iv8,luodat,mxg,nc,sdr2,ingenient,h264,hevc,vvc,obu,av1,m4v,mpegvideo,mjpeg,"
    "mpjpeg,jpeg_pipe,yuv4mpegpipe",
    "protocol_whitelist": "none",
}
FRAME_LIMIT = {"max_pixels": str(MAX_PIXELS)}
WHOLE_SHARE = 0.95  # of what the file states, below which it counts as cut short
THREADS = 4  # the same on every machine, so that a damaged file gives the same frames on each
USUAL_RATE = 25  # FFmpeg's guess too
MAX_STRETCH = 4
REORDERED_SECONDS, LONGEST_PAUSE = 1, 24 * 3600


def video_frames(file: IO[bytes], notes: list[str], rate: float | None = None) -> Iterator[Frame]:
    """Every frame that can be had. What was lost goes into `notes`, and no frame at all raises DataError.

    `rate` is in frames a second, and takes the place of the file's own times.
    """
    size = file.seek(0, os.SEEK_END)
    if not size:
        raise DataError("the file is empty")
    file.seek(0)
    with _open(file) as container:
        stream = _video_stream(container)
        number = packets = damaged = 0
        seconds, clock, lost = 0.0, _Clock(stream, rate), set[int]()
        size_shown, stretch = (0, 0), (1.0, 1.0)
        for packet in _packets(container, stream):
            packets += packet is not None
            # The frames after a damaged one keep their numbers, and so do those still in the decoder.
            if packet is not None and packet.is_corrupt:  # decoding would fill the gap with an earlier frame
                damaged += 1
                lost.add(packets)
                continue
            if (decoded := _decode(stream, packet)) is None:
                damaged += 1
                number = _next(number, lost)
                continue
            for frame in decoded:
                number = _next(number, lost)
                seconds = max(seconds, frame.time or 0.0)
                if not any(size_shown):  # later frames are scaled to the first, as players and trackers do
                    size_shown, stretch = _shape(stream, frame)
                load = partial(_upright, frame, size_shown)
                yield Frame(number, clock.seconds(frame, number), min(file.tell() / size, 1), load, stretch)
        if not any(size_shown):
            raise DataError(f"none of its frames can be decoded as {stream.codec_context.name}")
        if damaged:
            notes.append(f"{damaged} damaged frames were passed over")
        if _is_cut_short(container, stream, packets, seconds):
            notes.append(f"it seems to be cut short, and its first {number} frames were used")
        if clock.is_guessed:
            notes.append(
                f"it states no frame rate, so {USUAL_RATE} was taken. If that is wrong, give frame_rate"
            )


def _next(number: int, lost: Container[int]) -> int:
    return next(one for one in count(number + 1) if one not in lost)


class _Clock:
    """Seconds from the first frame. A stream's own times begin anywhere, and may start again part-way."""

    def __init__(self, stream: VideoStream, rate: float | None) -> None:
        is_bare = av.format.Flags.no_timestamps in av.format.Flags(stream.container.format.flags)
        stated = stream.codec_context.framerate if is_bare else stream.average_rate or stream.guessed_rate
        self._counts, self._rate = bool(rate or is_bare), float(rate or stated or USUAL_RATE)
        self.is_guessed = is_bare and not (rate or stated)
        self._is_in_decoding_order = stream.container.format.name in ("avi", "asf")
        self._tick, self._origin = float(stream.time_base or 0), math.inf
        self._seconds, self._number = 0.0, 1

    def seconds(self, frame: VideoFrame, number: int) -> float:
        counted = self._seconds + (number - self._number) / self._rate
        ticks, self._number = frame.dts if self._is_in_decoding_order else frame.pts, number
        if self._counts or ticks is None:
            self._seconds = counted
            return counted
        stated = ticks * self._tick
        step = stated - self._origin - self._seconds
        if not -REORDERED_SECONDS < step < LONGEST_PAUSE:
            self._origin = stated - counted
        self._seconds = max(self._seconds, stated - self._origin)
        return self._seconds


def _open(file: IO[bytes]) -> InputContainer:
    try:
        return av.open(
            file, "r", options=FRAME_LIMIT, container_options=ONLY_THIS_FILE, metadata_errors="ignore"
        )
    except (av.FFmpegError, OSError, ValueError):  # the last two from a seek that a broken header asks for
        raise DataError(
            "it cannot be decoded: it is not a video of a known kind, or it was cut short before its "
            "index was written. Export it again as MP4"
        ) from None


def _video_stream(container: InputContainer) -> VideoStream:
    stream = container.streams.best("video")
    if not isinstance(stream, VideoStream):
        raise DataError("it holds no video")
    if stream.codec_context is None:
        raise DataError("it cannot be decoded: its codec is not known. Export it as H.264 or H.265")
    if stream.width * stream.height > MAX_PIXELS:
        raise DataError(f"{stream.width}x{stream.height} is more than the limit of {MAX_PIXELS:,} pixels")
    stream.codec_context.options = dict(FRAME_LIMIT)  # a stream may change its size at any frame
    stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", THREADS
    return stream


def _packets(container: InputContainer, stream: VideoStream) -> Iterator["av.Packet[VideoStream] | None"]:
    """Ends with None, which makes the decoder give up the frames that it still holds."""
    with suppress(av.FFmpegError):  # the rest cannot be found, as in a file cut short
        yield from (packet for packet in container.demux(stream) if packet.size)
    yield None


def _decode(stream: VideoStream, packet: "av.Packet[VideoStream] | None") -> list[VideoFrame] | None:
    try:
        return stream.codec_context.decode(packet)
    except av.FFmpegError:
        return None


def _is_cut_short(container: InputContainer, stream: VideoStream, packets: int, seconds: float) -> bool:
    if stream.frames:
        return packets < WHOLE_SHARE * stream.frames
    return seconds + 1 < WHOLE_SHARE * (container.duration or 0) / av.time_base


def _shape(stream: VideoStream, frame: VideoFrame) -> tuple[tuple[int, int], tuple[float, float]]:
    """The size in square pixels before any turn, and how far the upright picture is stretched for it."""
    ratio = float(stream.sample_aspect_ratio or 1)
    width = max(1, round(frame.width * ratio))
    if not 1 / MAX_STRETCH <= ratio <= MAX_STRETCH or width * frame.height > MAX_PIXELS:
        width = frame.width
    stretch = width / frame.width
    return (width, frame.height), (1, stretch) if frame.rotation % 180 else (stretch, 1)


def _top_field(frame: VideoFrame) -> VideoFrame:
    """The other lines show a later moment, which combs the edges of whoever moves."""
    graph = Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1, USUAL_RATE)
    )
    graph.link_nodes(source, graph.add("field", "top"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()


def _upright(frame: VideoFrame, size: tuple[int, int]) -> Image:
    if frame.format.has_palette or any(channel.is_alpha for channel in frame.format.components):
        picture = flatten(fromarray(frame.to_ndarray(format="rgba")), alpha_may_be_padding=True)
    else:
        lines = _top_field(frame) if frame.interlaced_frame else frame
        picture = lines.to_image()  # type: ignore[no-untyped-call]
    if picture.size != size:
        picture = picture.resize(size, Resampling.BICUBIC)
    if not frame.rotation:
        return picture
    matrix = np.frombuffer(bytes(frame.side_data["DISPLAYMATRIX"]), np.int32).reshape(3, 3)
    if np.linalg.det(matrix[:2, :2]) < 0:  # a mirror, as of a front camera, reads as half a turn more
        picture = ImageOps.flip(picture)
    return picture.rotate(frame.rotation, expand=True)
