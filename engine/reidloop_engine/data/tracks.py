"""A track: one person's passage through one camera, as a tracker saw it."""

from typing import NamedTuple


class Track(NamedTuple):
    """Its id means something only in its own camera, recording and upload."""

    camera: str
    track_id: str
    recording: str = ""  # one video, or one run of the tracker
    first_frame: int | None = None  # of the whole passage, of which only some crops may be kept
    last_frame: int | None = None

    @property
    def key(self) -> str:
        """A name that is unique in the upload, such as `gate/7` or `gate/monday/7`."""
        parts = [self.camera, *filter(None, [self.recording]), self.track_id]
        return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)

    @property
    def span(self) -> range:
        """Its frames, or none where they are not known."""
        if self.first_frame is None or self.last_frame is None:
            return range(0)
        return range(self.first_frame, self.last_frame + 1)

    def is_beside(self, other: "Track") -> bool:
        """Whether the two share a frame, and so are two people."""
        if self == other or (self.camera, self.recording) != (other.camera, other.recording):
            return False
        return max(self.span.start, other.span.start) < min(self.span.stop, other.span.stop)
