"""Exporting a version as a file with its card in the metadata, and handing that file out."""

import hashlib
import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from weakref import WeakValueDictionary

from reidloop_engine.onnx.export import deepstream_settings, to_onnx, to_tracker_onnx
from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_services.core.context import Context
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.timeouts import holding
from reidloop_services.models.card import get_card
from reidloop_services.models.graphs import await_graph
from reidloop_services.models.service import find_version, open_weights
from reidloop_services.models.serving import ModelServer, read_version

ExportFormat = Literal["safetensors", "onnx", "deepstream"]
OnnxInput = Literal["nhwc", "nchw"]
WORD = 8  # a safetensors header follows its length in one word, and is padded to whole ones

CHUNK_BYTES = 2**20
CHECKSUMS_KEPT = 64


@dataclass(frozen=True)
class Export:
    """All that decides a file's bytes."""

    version: int
    weights_key: str
    network: NetworkRecipe
    card: str
    format: ExportFormat
    for_trackers: bool

    @property
    def file_name(self) -> str:
        return f"{self.stem}.{'deepstream.yml' if self.format == 'deepstream' else self.format}"

    @property
    def stem(self) -> str:
        return f"reidloop-v{self.version}{'-nchw' if self.for_trackers else ''}"


def find_export(
    context: Context, number: int, format: ExportFormat, input: OnnxInput | None = None
) -> Export:
    if input and format != "onnx" and (format, input) != ("deepstream", "nchw"):
        raise InvalidError("invalid_request", f"input={input} is for ONNX files. Ask for the format onnx.")
    with context.db.read() as session:
        version = find_version(session, number)
    key, card = version.require_weights(), get_card(context, number).model_dump_json()
    return Export(number, key, version.network, card, format, input == "nchw" or format == "deepstream")


def write_export(models: ModelServer, export: Export) -> bytes:
    """Every process gives the same bytes, so their checksum can be the ETag."""
    metadata = {"model_card": export.card}
    if export.format == "safetensors":
        return _safetensors(models.context, export.version, metadata)
    embedder = read_version(models.context, export.version)
    if not export.for_trackers:
        return to_onnx(await_graph(models.context, export.network), embedder, metadata)
    settings = metadata["deepstream"] = deepstream_settings(embedder, f"{export.stem}.onnx")
    if export.format == "deepstream":
        return settings.encode()
    return to_tracker_onnx(await_graph(models.context, export.network), embedder, metadata)


def _safetensors(context: Context, number: int, metadata: dict[str, str]) -> bytes:
    with open_weights(context, number) as file:
        header = json.loads(file.read(int.from_bytes(file.read(WORD), "little")))
        header["__metadata__"] |= metadata
        encoded = json.dumps(header).encode()
        encoded += b" " * (-len(encoded) % WORD)
        return len(encoded).to_bytes(WORD, "little") + encoded + file.read()


# Exports for many devices at once. Most ask only whether theirs is current, then all want the new one.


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
        if export.format == "onnx":  # Waiting for its graph would take too long for a turn.
            await_graph(self._models.context, export.network)
        with holding(self._turn, "another export to be written"):
            file = self._files.get(export) or ExportedFile(write_export(self._models, export))
            self._files[export], self._checksums[export] = file, file.sha256
            if len(self._checksums) > CHECKSUMS_KEPT:
                del self._checksums[next(iter(self._checksums))]
            return file
