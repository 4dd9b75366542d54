"""Deleting personal data."""
