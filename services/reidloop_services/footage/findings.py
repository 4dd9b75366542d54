"""What an upload's report must say of its videos."""

from collections.abc import Iterable
from typing import Self

from pydantic import Field

from reidloop_engine.data.archives import Files
from reidloop_engine.data.listing import Listing, Rejected
from reidloop_engine.video.cutting import joined
from reidloop_services.footage.tables import Video
from reidloop_services.footage.zips import Versioned

# Those on the upload as a whole lie in its archive, since they may name the people of its ready crops.
# An erasure that rewrites the archive leaves the file out.
FILE = "findings.json"


class Findings(Versioned):
    warnings: list[str] = Field(default_factory=list)
    rejected: list[Rejected] = Field(default_factory=list)

    @classmethod
    def of(cls, listing: Listing) -> Self:
        return cls(warnings=listing.warnings, rejected=listing.rejected)

    def as_listing(self, layout: str) -> Listing:
        return Listing(layout, warnings=self.warnings, rejected=self.rejected)


def findings_of(layout: str, videos: Iterable[Video], files: Files) -> Listing:
    whole = Findings.model_validate_json(files[FILE].load()) if FILE in files else Findings()
    each = [Findings.model_validate(video.findings or {}) for video in videos]
    first, *rest = (one.as_listing(layout) for one in (whole, *each))
    return joined(first, rest)
