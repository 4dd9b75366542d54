"""`make snapshots`. It takes in additions, and refuses a change that would break a caller."""

import json
import lzma
import sys

from reidloop_engine.onnx.graph import export_graph, shipped_file
from reidloop_engine.recipes.named import DEFAULT
from tests.docs.generated.pages import write_pages
from tests.releases import interfaces
from tests.releases.promises import breaks


def write_default_graph():
    file = shipped_file(DEFAULT.network)
    if not file.exists():
        for earlier in file.parent.glob("*.onnx.xz"):
            earlier.unlink()
        file.write_bytes(lzma.compress(export_graph(DEFAULT.network)))


def main():
    write_default_graph()
    write_pages()
    current = interfaces.current()
    if broken := breaks(interfaces.slots(interfaces.stored()), interfaces.slots(current)):
        sys.exit(
            "\n".join(["These would break a caller. If you mean that, delete their snapshot first.", *broken])
        )
    interfaces.SNAPSHOTS.mkdir(exist_ok=True)
    for name, content in current.items():
        if name == "openapi":
            text = json.dumps(content, indent=1)
        else:  # a slot on each line, for the sake of diffs
            lines = (f"{json.dumps(key)}: {json.dumps(slot)}" for key, slot in sorted(content.items()))
            text = "{\n" + ",\n".join(lines) + "\n}"
        (interfaces.SNAPSHOTS / f"{name}.json").write_text(f"{text}\n")


if __name__ == "__main__":
    main()
