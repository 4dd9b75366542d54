"""Searching a gallery's vectors by inner product. Only the modules that need faiss load it."""

from reidloop_engine.search.flat import FlatIndex, Ids, Vectors, track_vector, unit_rows

__all__ = ["FlatIndex", "Ids", "Vectors", "track_vector", "unit_rows"]
