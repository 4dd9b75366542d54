"""A version as a file, with its card in the metadata."""

import json
from collections.abc import Iterator
from typing import IO, Literal

from reidloop_engine.portable.file import to_onnx
from reidloop_services.models.card import get_card
from reidloop_services.models.service import open_weights
from reidloop_services.models.serving import ModelServer, load_version

ExportFormat = Literal["safetensors", "onnx"]
CHUNK_BYTES = 2**20
WORD = 8  # a safetensors header follows its length in one word, and is padded to whole ones


def export(models: ModelServer, number: int, format: ExportFormat) -> Iterator[bytes]:
    """Whatever can be refused is refused before the first chunk."""
    context = models.context
    metadata = {"model_card": get_card(context, number).model_dump_json()}
    if format == "safetensors":
        return _with_metadata(open_weights(context, number), metadata)
    embedder = load_version(context, number)
    data = to_onnx(models.exporter.graph_of(embedder.network), embedder, metadata)
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


def _with_metadata(file: IO[bytes], metadata: dict[str, str]) -> Iterator[bytes]:
    with file:
        header = json.loads(file.read(int.from_bytes(file.read(WORD), "little")))
        header["__metadata__"] |= metadata
        encoded = json.dumps(header).encode()
        encoded += b" " * (-len(encoded) % WORD)
        yield len(encoded).to_bytes(WORD, "little") + encoded
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")
