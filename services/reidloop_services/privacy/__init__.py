"""Knowing what personal data is held, and deleting it."""
