"""A gallery's vectors, as a version compares them with a query."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from reidloop_engine.index import FlatIndex
from reidloop_services.galleries.tables import VECTOR_TYPE, GalleryItem, GalleryVector


def read_vectors(
    session: Session, version: int, conditions: Sequence[ColumnElement[bool]], limit: int | None = None
) -> FlatIndex:
    """Of the first items by id that meet the conditions. A score is the inner product with a query."""
    rows = session.execute(
        select(GalleryItem.id, GalleryVector.vector)
        .join(GalleryVector)
        .where(*conditions, GalleryVector.version == version)
        .order_by(GalleryItem.id)
        .limit(limit)
    ).all()
    vectors = np.frombuffer(b"".join(row.vector for row in rows), VECTOR_TYPE)
    return FlatIndex(
        np.array([row.id for row in rows], np.int64), vectors.reshape(len(rows), -1 if rows else 0)
    )
