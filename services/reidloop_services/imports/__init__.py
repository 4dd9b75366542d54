"""Enrolling an archive in bulk."""
