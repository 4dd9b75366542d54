"""An embedder as an ONNX graph, for export and for serving on a CPU."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it once, as it is imported

GRAPH_FORMAT = 1  # Raise it when stored graphs will no longer do, and they are exported anew.
