"""Celery consumers that supervise stages, and the sweeper."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Looking for garbage among modules would take a quarter of a start, and later hold up every request."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
