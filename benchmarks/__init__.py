"""Measurements of accuracy, time and memory. docs/benchmarks.md has the results."""
