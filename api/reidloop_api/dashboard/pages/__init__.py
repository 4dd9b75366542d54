"""A router for each part of the dashboard."""
