"""Celery consumers that supervise stages, and the sweeper."""
