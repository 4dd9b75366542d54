"""Measuring how much a memory reveals. docs/how-to/check-a-memory.md says what the figures mean."""
