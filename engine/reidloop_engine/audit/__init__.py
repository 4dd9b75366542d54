"""Measuring how much a memory reveals. docs/privacy.md says what the figures mean."""
