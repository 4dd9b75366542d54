"""Indexes: built by workers, stored in segments, and followed by each API process."""
