"""Exporting a version as a file with its card in the metadata, and handing that file out."""

import hashlib
import json
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from importlib.metadata import version as release_of
from typing import Literal
from weakref import WeakValueDictionary

from sqlalchemy import select

from reidloop_engine.onnx.export import deepstream_settings, to_onnx, to_tracker_onnx
from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_services.core.context import Context
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.timeouts import holding
from reidloop_services.models.card import get_card
from reidloop_services.models.graphs import await_graph
from reidloop_services.models.service import find_version, open_weights
from reidloop_services.models.serving import ModelServer, read_version
from reidloop_services.models.tables import HandedOut

ExportFormat = Literal["safetensors", "onnx", "deepstream"]
OnnxInput = Literal["nhwc", "nchw"]
Precision = Literal["float32", "int8"]
WORD = 8  # a safetensors header follows its length in one word, and is padded to whole ones

CHUNK_BYTES = 2**20
RELEASE = release_of("reidloop")
BLURRED = "This version may lose more than 0.3 mAP in 8 bits. Compare the file with one in float32."


@dataclass(frozen=True)
class Export:
    """All that decides a file's bytes."""

    version: int
    weights_key: str
    network: NetworkRecipe
    card: str
    format: ExportFormat
    for_trackers: bool
    int8: bool

    @property
    def network_digest(self) -> str:
        """Of all but the card. Another release may write the network otherwise."""
        parts = RELEASE, self.version, self.weights_key, self.format, self.for_trackers, self.int8
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @property
    def card_digest(self) -> str:
        return hashlib.sha256(self.card.encode()).hexdigest()

    @property
    def file_name(self) -> str:
        return f"{self.stem}.{'deepstream.yml' if self.format == 'deepstream' else self.format}"

    @property
    def stem(self) -> str:
        return f"reidloop-v{self.version}{'-nchw' if self.for_trackers else ''}{'-int8' if self.int8 else ''}"


def find_export(
    context: Context,
    number: int,
    format: ExportFormat,
    input: OnnxInput | None = None,
    precision: Precision = "float32",
) -> Export:
    if input and format != "onnx" and (format, input) != ("deepstream", "nchw"):
        raise InvalidError("invalid_request", f"input={input} is for ONNX files. Ask for the format onnx.")
    if (int8 := precision == "int8") and format != "onnx":
        raise InvalidError("invalid_request", "precision=int8 is for ONNX files. Ask for the format onnx.")
    with context.db.read() as session:
        version = find_version(session, number)
    key, card = version.require_weights(), get_card(context, number).model_dump_json()
    return Export(number, key, version.network, card, format, input == "nchw" or format == "deepstream", int8)


def write_export(models: ModelServer, export: Export, warning: str | None = None) -> bytes:
    metadata = {"model_card": export.card} | ({"warning": warning} if warning else {})
    if export.format == "safetensors":
        return _safetensors(models.context, export.version, metadata)
    embedder = read_version(models.context, export.version)
    if export.for_trackers and not export.int8:  # DeepStream's TensorRT has no such integer operators.
        metadata["deepstream"] = deepstream_settings(embedder, f"{export.stem}.onnx")
    if export.format == "deepstream":
        return metadata["deepstream"].encode()
    write = to_tracker_onnx if export.for_trackers else to_onnx
    return write(await_graph(models.context, export.network), embedder, metadata, int8=export.int8)


def _warning(context: Context, export: Export) -> str | None:
    """Whoever asks for 8 bits gets them, since drawn people give only a hint of the loss on real ones."""
    if not export.int8:
        return None
    from reidloop_engine.onnx.session import MOST_BLUR, OnnxNetwork  # Only this needs ONNX Runtime.

    graph, embedder = await_graph(context, export.network), read_version(context, export.version)
    return BLURRED if OnnxNetwork(graph, embedder, int8=True).blur > MOST_BLUR else None


def _safetensors(context: Context, number: int, metadata: dict[str, str]) -> bytes:
    with open_weights(context, number) as file:
        header = json.loads(file.read(int.from_bytes(file.read(WORD), "little")))
        header["__metadata__"] |= metadata
        encoded = json.dumps(header).encode()
        encoded += b" " * (-len(encoded) % WORD)
        return len(encoded).to_bytes(WORD, "little") + encoded + file.read()


# Exports for many devices at once. Most ask only whether theirs is current, then all want the new one.


def held_checksum(context: Context, export: Export, held: Collection[str], *, any_card: bool) -> str | None:
    """Which of these checksums, if any, is of a file that was handed out for this export."""
    if not held:
        return None
    known = select(HandedOut.sha256).where(HandedOut.network == export.network_digest)
    with context.db.read() as session:
        found = session.scalars(known if any_card else known.where(HandedOut.card == export.card_digest))
        return next((one for one in found if one in held), None)


class ExportedFile:
    def __init__(self, content: bytes, warning: str | None) -> None:
        self._content, self.size, self.warning = content, len(content), warning
        self.sha256 = hashlib.sha256(content).hexdigest()

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.size, CHUNK_BYTES):
            yield self._content[start : start + CHUNK_BYTES]


class Downloads:
    """One file is written at a time. It stays in memory, once, for as long as anyone is reading it."""

    def __init__(self, models: ModelServer) -> None:
        self._models, self._turn = models, threading.Semaphore()
        self._files = WeakValueDictionary[Export, ExportedFile]()

    def file(self, export: Export) -> ExportedFile:
        if shared := self._files.get(export):
            return shared
        if export.format == "onnx":  # Waiting for its graph would take too long for a turn.
            await_graph(self._models.context, export.network)
        with holding(self._turn, "another export to be written"):
            file = self._files[export] = self._files.get(export) or self._written(export)
            return file

    def _written(self, export: Export) -> ExportedFile:
        warning = _warning(self._models.context, export)
        file = ExportedFile(write_export(self._models, export, warning), warning)
        row = HandedOut(network=export.network_digest, sha256=file.sha256, card=export.card_digest)
        with self._models.context.db.write() as session:
            session.merge(row)
        return file
