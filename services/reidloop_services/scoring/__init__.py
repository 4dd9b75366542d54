"""Scoring any version on any kept set, comparing versions, and showing where a score comes from."""
