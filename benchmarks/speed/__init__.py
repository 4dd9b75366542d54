"""Speed and memory, each against a baseline from the same run: `python -m benchmarks.speed NAME`."""
