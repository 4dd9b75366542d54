"""Measurements of accuracy, time and memory. docs/measurements.md has the results."""
