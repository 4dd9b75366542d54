"""Decoding a video with PyAV, one frame at a time."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoFrame, VideoStream
from PIL import ImageOps
from PIL.Image import Image, fromarray

from reidloop_engine.data.images import MAX_PIXELS, flatten
from reidloop_engine.errors import DataError
from reidloop_engine.video.frames import Frame

# FFmpeg goes by content, and would follow a playlist named gate.mp4 to other files and to URLs.
# Recorders also write MPEG streams and bare H.264 or H.265 under the usual endings.
ONLY_THIS_FILE = {
    "format_whitelist": "mov,matroska,avi,asf,flv,mpeg,mpegts,dhav,h264,hevc",
    "protocol_whitelist": "none",
}
FRAME_LIMIT = {"max_pixels": str(MAX_PIXELS)}
WHOLE_SHARE = 0.95  # of what the file states, below which it counts as cut short


def video_frames(file: IO[bytes], notes: list[str]) -> Iterator[Frame]:
    """Every frame that can be had. What was lost goes into `notes`, and no frame at all raises DataError."""
    size = file.seek(0, os.SEEK_END)
    if not size:
        raise DataError("the file is empty")
    file.seek(0)
    with _open(file) as container:
        stream = _video_stream(container)
        number = packets = damaged = 0
        seconds = 0.0
        for packet in _packets(container, stream):
            packets += packet is not None
            if (decoded := _decode(stream, packet)) is None:
                damaged += 1
                number += 1  # the frames after it keep their numbers
                continue
            for frame in decoded:
                number += 1
                seconds = max(seconds, frame.time or 0.0)
                yield Frame(number, frame.time or 0.0, min(file.tell() / size, 1), partial(_upright, frame))
        if number == damaged:
            raise DataError(f"none of its frames can be decoded as {stream.codec_context.name}")
        if damaged:
            notes.append(f"{damaged} damaged frames were passed over")
        if _is_cut_short(container, stream, packets, seconds):
            notes.append(f"it seems to be cut short, and its first {number} frames were used")


def _open(file: IO[bytes]) -> InputContainer:
    try:
        return av.open(
            file, "r", options=FRAME_LIMIT, container_options=ONLY_THIS_FILE, metadata_errors="ignore"
        )
    except (av.FFmpegError, OSError, ValueError):  # the last two from a seek that a broken header asks for
        raise DataError(
            "it cannot be decoded: it is not an MP4, MKV, MOV or AVI video, or it was cut short before its "
            "index was written. Export it again"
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
    return stream


def _packets(container: InputContainer, stream: VideoStream) -> Iterator["av.Packet[VideoStream] | None"]:
    """Ends with None, which makes the decoder give up the frames that it still holds."""
    with suppress(av.FFmpegError):  # the rest cannot be found, as in a file cut short
        yield from (packet for packet in container.demux(stream) if packet.size)
    yield None


def _decode(stream: VideoStream, packet: "av.Packet[VideoStream] | None") -> list[VideoFrame] | None:
    if packet is not None and packet.is_corrupt:  # the decoder would fill the gap with an earlier frame
        return None
    try:
        return stream.codec_context.decode(packet)
    except av.FFmpegError:
        return None


def _is_cut_short(container: InputContainer, stream: VideoStream, packets: int, seconds: float) -> bool:
    if stream.frames:
        return packets < WHOLE_SHARE * stream.frames
    return seconds + 1 < WHOLE_SHARE * (container.duration or 0) / av.time_base


def _upright(frame: VideoFrame) -> Image:
    if frame.format.has_palette or any(channel.is_alpha for channel in frame.format.components):
        picture = flatten(fromarray(frame.to_ndarray(format="rgba")), alpha_may_be_padding=True)
    else:
        picture = frame.to_image()  # type: ignore[no-untyped-call]
    if not frame.rotation:
        return picture
    matrix = np.frombuffer(bytes(frame.side_data["DISPLAYMATRIX"]), np.int32).reshape(3, 3)
    if np.linalg.det(matrix[:2, :2]) < 0:  # a mirror, as of a front camera, reads as half a turn more
        picture = ImageOps.flip(picture)
    return picture.rotate(frame.rotation, expand=True)
