"""An index that keeps its profile in step with its items."""

import numpy as np

from reidloop_engine.index import Ids
from reidloop_engine.index.blocks import Block, ExactBlock
from reidloop_engine.index.gallery import GalleryIndex
from reidloop_engine.matching.profile import Profile
from reidloop_engine.matching.sampling import DRIFT

SMALL = (
    2000  # items; so few are measured afresh after any removal, since one wrong id can set their threshold
)


class ProfiledIndex(GalleryIndex):
    def __init__(self) -> None:
        super().__init__()
        self._profile: Profile | None = None
        self._changed, self._relabelled = False, 0

    def profile(self, centre_cameras: bool) -> Profile:
        """Good until the index changes."""
        kept = self._profile
        if kept is None or kept.centre_cameras != centre_cameras or not self._still_fits(kept):
            kept = self._profile = Profile(self, centre_cameras)
            self._relabelled = 0
        self._changed = False
        kept.centre(self)
        return kept

    def append(self, block: ExactBlock) -> None:
        super().append(block)
        self._changed = True

    def replace(self, after_id: int, last_id: int, block: Block) -> None:
        super().replace(after_id, last_id, block)
        self._changed = True

    def remove(self, ids: Ids) -> None:
        super().remove(ids)
        self._forget(ids)

    def note_relabelled(self, ids: list[int]) -> None:
        self._forget(np.array(ids, np.int64))
        self._relabelled += len(ids)
        if ids and self._profile and self._profile.centring:
            self._profile.centring.forget_lengths()

    def _forget(self, ids: Ids) -> None:
        if len(ids) and self._profile:
            self._changed = True
            self._profile.forget(ids)
            if self._profile.extents[0].count <= SMALL:
                self._profile = None

    def _still_fits(self, profile: Profile) -> bool:
        return not self._changed or (
            self._relabelled <= DRIFT * profile.extents[0].count
            and all(one.stands_for(self, one.wanted) for one in profile.extents)
        )
