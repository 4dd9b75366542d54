"""Exports for many devices at once. Most ask only whether theirs is current, then all want the new one."""

import hashlib
import threading
from collections.abc import Iterator
from weakref import WeakValueDictionary

from reidloop_services.budgets import holding
from reidloop_services.models.export import Export, write_export
from reidloop_services.models.serving import ModelServer

CHUNK_BYTES = 2**20
CHECKSUMS_KEPT = 64


class ExportedFile:
    def __init__(self, content: bytes) -> None:
        self._content, self.size = content, len(content)
        self.sha256 = hashlib.sha256(content).digest()

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.size, CHUNK_BYTES):
            yield self._content[start : start + CHUNK_BYTES]


class Downloads:
    """One file is written at a time. It stays in memory, once, for as long as anyone is reading it."""

    def __init__(self, models: ModelServer) -> None:
        self._models, self._turn = models, threading.Semaphore()
        self._files = WeakValueDictionary[Export, ExportedFile]()
        self._checksums: dict[Export, bytes] = {}

    def checksum(self, export: Export) -> bytes | None:
        """If this process has written the file lately."""
        return self._checksums.get(export)

    def file(self, export: Export) -> ExportedFile:
        if shared := self._files.get(export):
            return shared
        if (
            export.format == "onnx"
        ):  # an earlier release's version may lack it, which takes too long for a turn
            self._models.exporter.graph_of(export.network)
        with holding(self._turn, "another export to be written"):
            file = self._files.get(export) or ExportedFile(write_export(self._models, export))
            self._files[export], self._checksums[export] = file, file.sha256
            if len(self._checksums) > CHECKSUMS_KEPT:
                del self._checksums[next(iter(self._checksums))]
            return file
