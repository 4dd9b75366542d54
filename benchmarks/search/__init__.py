"""The speed of search."""
