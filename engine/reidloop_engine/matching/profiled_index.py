"""An index that keeps its profile in step with its items."""

import threading
from math import inf
from time import monotonic

import numpy as np

from reidloop_engine.index import Ids
from reidloop_engine.index.blocks import Block, ExactBlock
from reidloop_engine.index.gallery import GalleryIndex
from reidloop_engine.index.labels import CAMERA
from reidloop_engine.matching.centring import FEWEST_ITEMS
from reidloop_engine.matching.profile import Profile
from reidloop_engine.matching.sampling import DRIFT

SMALL = 2000  # items; so few are measured afresh after any removal, since one wrong id can set a threshold


class ProfiledIndex(GalleryIndex):
    def __init__(self) -> None:
        super().__init__()
        self._profile: Profile | None = None
        self._next: Profile | None = None  # while it is being measured
        self._measuring = threading.Lock()
        self._changed, self._lost_some, self._relabelled = False, False, 0
        self._growing_cameras: set[int] = set()

    def profile(self, centre_cameras: bool, alike: float, until: float = inf) -> Profile:
        """Call it without the lock. While one thread measures afresh, the others get the earlier profile.

        With none to get, they wait up to that time on the monotonic clock, and then raise TimeoutError.
        """
        with self.lock:
            kept = self._profile if self._profile and self._profile.centre_cameras == centre_cameras else None
            if kept and self._still_fits(kept):
                return kept
        # The profile of a gallery that had hardly begun would give another kind of answer.
        can_stand_in = kept and (kept.has_strangers or kept.extents[0].count >= FEWEST_ITEMS)
        seconds = 0 if can_stand_in else min(max(0, until - monotonic()), threading.TIMEOUT_MAX)
        if not self._measuring.acquire(timeout=seconds):
            if kept and can_stand_in:
                return kept
            raise TimeoutError
        try:
            with self.lock:
                latest = self._profile
                if latest and latest is not kept and latest.centre_cameras == centre_cameras:
                    return latest
                self._changed, self._lost_some, self._relabelled = False, False, 0
            self._next = profile = Profile(self, centre_cameras, alike)
            profile.measure(self)
            self._profile = profile
            return profile
        except BaseException:
            self._profile = None  # it is out of date, and nothing says so any more
            raise
        finally:
            self._next = None
            self._measuring.release()

    def append(self, block: ExactBlock) -> None:
        super().append(block)
        self._changed = True
        self._growing_cameras.update(np.unique(block.labels[CAMERA]).tolist())

    def replace(self, after_id: int, last_id: int, block: Block) -> None:
        super().replace(after_id, last_id, block)
        self._changed = True
        self._growing_cameras.update(np.unique(block.labels[CAMERA]).tolist())

    def remove(self, ids: Ids) -> None:
        super().remove(ids)
        self._forget(ids)

    def note_relabelled(self, ids: list[int]) -> None:
        relabelled = np.array(ids, np.int64)
        self._forget(relabelled)
        self._relabelled += len(ids)
        for block in self.blocks:
            self._growing_cameras.update(block.labels[CAMERA][block.rows_of(relabelled)].tolist())

    def _forget(self, ids: Ids) -> None:
        if len(ids):
            self._changed = self._lost_some = True
            for profile in filter(None, (self._next, self._profile)):
                profile.forget(ids)

    def _still_fits(self, profile: Profile) -> bool:
        if self._measuring.locked():  # the changes that are noted concern the next profile
            return False
        count = profile.extents[0].count
        if self._changed and (
            (self._lost_some and count <= SMALL)
            or self._relabelled > DRIFT * count
            or not all(one.still_stands(self) for one in profile.extents)
            or (profile.cameras and profile.cameras.lacks_a_camera(self, self._growing_cameras))
        ):
            return False
        self._changed = False
        self._growing_cameras.clear()
        return True
