"""The networks that a process holds: those that it used last, and those that it may need next."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import structlog

from reidloop_engine.networks.inference import Network


@dataclass
class _Slot:
    network: Network | None = None
    filling: threading.Lock = field(default_factory=threading.Lock)


class LoadedNetworks:
    """By the key of their weights. A load holds up only those who ask for that network."""

    def __init__(self, read: Callable[[str], Network], recent: int) -> None:
        self._read, self._recent = read, recent
        self._used: list[str] = []
        self._ahead: Sequence[str] = ()
        self._slots: dict[str, _Slot] = {}
        self._lock = threading.Lock()

    def get(self, key: str) -> Network:
        with self._lock:
            self._note_use(key)
            self._fit_slots()
            slot = self._slots[key]
        return self._filled(slot, key)

    def keep_ready(self, keys: Sequence[str]) -> None:
        """Each is tried once. If that fails, a request for it tries again, and gets the error.

        The first counts as used, so a version that was live stays for a rollback even in an idle process.
        """
        with self._lock:
            if keys:
                self._note_use(keys[0])
            earlier, self._ahead = self._ahead, keys
            self._fit_slots()
            added = {key: self._slots[key] for key in keys if key not in earlier}
        for key, slot in added.items():
            try:
                self._filled(slot, key)
            except Exception as error:
                structlog.get_logger().warning("weights not loaded ahead", key=key, error=repr(error))

    def loaded(self) -> dict[str, Network]:
        with self._lock:
            return {key: slot.network for key, slot in self._slots.items() if slot.network}

    def reload(self, key: str) -> None:
        """Requests use the old network meanwhile. After a failure, the next one tries again."""
        network = None
        try:
            network = self._read(key)
        finally:
            with self._lock:
                if key in self._slots:
                    self._slots[key] = _Slot(network)

    def _note_use(self, key: str) -> None:
        self._used = [*(other for other in self._used if other != key), key][-self._recent :]

    def _fit_slots(self) -> None:
        self._slots = {key: self._slots.get(key) or _Slot() for key in (*self._used, *self._ahead)}

    def _filled(self, slot: _Slot, key: str) -> Network:
        with slot.filling:
            slot.network = slot.network or self._read(key)
            return slot.network
