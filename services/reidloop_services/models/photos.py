"""A user's image. It is apart from `serving`, so that code which only carries one need not load torch."""

from typing import NamedTuple


class Photo(NamedTuple):
    name: str
    content: bytes
