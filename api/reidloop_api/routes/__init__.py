"""A router for each feature."""
