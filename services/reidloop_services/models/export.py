"""A version as a file, with its card in the metadata."""

import json
from dataclasses import dataclass
from typing import Literal

from reidloop_engine.onnx.export import deepstream_settings, to_onnx, to_tracker_onnx
from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_services.context import Context
from reidloop_services.errors import InvalidError
from reidloop_services.models.card import get_card
from reidloop_services.models.service import find_version, open_weights
from reidloop_services.models.serving import ModelServer, load_version

ExportFormat = Literal["safetensors", "onnx", "deepstream"]
OnnxInput = Literal["nhwc", "nchw"]
WORD = 8  # a safetensors header follows its length in one word, and is padded to whole ones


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
    embedder = load_version(models.context, export.version)
    if not export.for_trackers:
        return to_onnx(models.exporter.graph_of(export.network), embedder, metadata)
    settings = metadata["deepstream"] = deepstream_settings(embedder, f"{export.stem}.onnx")
    if export.format == "deepstream":
        return settings.encode()
    return to_tracker_onnx(models.exporter.graph_of(export.network), embedder, metadata)


def _safetensors(context: Context, number: int, metadata: dict[str, str]) -> bytes:
    with open_weights(context, number) as file:
        header = json.loads(file.read(int.from_bytes(file.read(WORD), "little")))
        header["__metadata__"] |= metadata
        encoded = json.dumps(header).encode()
        encoded += b" " * (-len(encoded) % WORD)
        return len(encoded).to_bytes(WORD, "little") + encoded + file.read()
