"""Saving what the detector has found, so that a later attempt at a video goes on from there."""

import shutil
import time
from typing import IO

from reidloop_services.jobs.attempt import Attempt, StoppedError


class Checkpoints:
    """Keeps the journal of detections as an artifact, and starts `file` with the last one that was kept."""

    def __init__(self, attempt: Attempt, folder: str, name: str, file: IO[bytes]) -> None:
        self._attempt, self._folder, self._name, self.file = attempt, folder, name, file
        if saved := attempt.artifacts.get(name):
            with attempt.store.open(saved) as source:
                shutil.copyfileobj(source, file)
        self._saved_bytes, self._saved_at = file.tell(), time.monotonic()
        file.seek(0)

    def after_frame(self, share: float) -> None:
        attempt = self._attempt
        attempt.progress(share)
        attempt.saves_before_stopping = True
        is_due = time.monotonic() - self._saved_at >= attempt.settings.checkpoint_seconds
        if (is_due or attempt.asked_to_stop) and self.file.tell() > self._saved_bytes:
            self._save()
        if attempt.asked_to_stop:
            raise StoppedError

    def _save(self) -> None:
        attempt, size = self._attempt, self.file.tell()
        key = attempt.key(self._folder, f"detections-{size}")
        self.file.seek(0)
        attempt.store.put(key, self.file)
        self.file.seek(size)
        with attempt.write() as (session, _):
            attempt.keep(session, self._name, key)
        self._saved_bytes, self._saved_at = size, time.monotonic()
