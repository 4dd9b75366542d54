"""Vectors that a caller computed, as with an exported model: reading them, and refusing the unusable."""

import base64
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field, StrictFloat, TypeAdapter, ValidationError
from sqlalchemy.orm import Session

from reidloop_engine.search import Vectors
from reidloop_services.core.errors import InvalidError
from reidloop_services.galleries.tables import VECTOR_TYPE
from reidloop_services.models.maps import Route, routes_to
from reidloop_services.models.tables import Version

GivenVector = Sequence[float] | str  # the text is base64 of VECTOR_TYPE
_NUMBERS: TypeAdapter[list[float]] = TypeAdapter(Annotated[list[StrictFloat], Field(fail_fast=True)])


def parse_vector(text: str) -> GivenVector:
    """From a form's field."""
    if not text.lstrip().startswith("["):
        return text
    try:
        return _NUMBERS.validate_json(text)
    except ValidationError:
        raise _unreadable("The vector") from None


def find_maker(session: Session, made_by: int, searched_by: Version) -> tuple[Version, Route]:
    """The version that made some vectors, and the way from there to the one that compares them."""
    if made_by == searched_by.version:
        return searched_by, ()
    if (maker := session.get(Version, made_by)) is None:
        detail = f"model_version is {made_by}, and there is no such version. Name the one that was exported."
        raise InvalidError("unknown_model_version", detail)
    if (route := routes_to(session, searched_by.version).get(made_by)) is None:
        raise InvalidError(
            "version_not_mapped",
            f"No map leads from model_version {made_by} to version {searched_by.version}, which searches "
            f"this gallery. Export version {searched_by.version}, and compute the vectors with that.",
        )
    return maker, route


def as_unit_vectors(given: Sequence[GivenVector], maker: Version, name_of: Callable[[int], str]) -> Vectors:
    """`name_of` says how a refusal calls the vector at a place."""
    size = maker.network.dimension
    vectors = np.empty((len(given), size), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for place, one in enumerate(given):
            try:
                numbers = _decoded(one) if isinstance(one, str) else one
            except ValueError:
                raise _unreadable(name_of(place)) from None
            if len(numbers) != size:
                raise InvalidError(
                    "wrong_vector_length",
                    f"{name_of(place)} has a length of {len(numbers):,}, and those of version "
                    f"{maker.version} have {size:,} values. Check model_version.",
                )
            vectors[place] = numbers
        largest = np.abs(vectors).max(axis=1)
    if not (finite := np.isfinite(largest)).all():
        detail = f"{name_of(int(finite.argmin()))} holds a value that is not finite as a 32-bit float."
        raise InvalidError("vector_not_finite", f"{detail} Compute it again.")
    if not largest.all():
        detail = f"{name_of(int(largest.argmin()))} is all zeros, and so is like nobody. Compute it again."
        raise InvalidError("zero_vector", detail)
    vectors /= largest[:, None]  # or the squares might overflow
    vectors /= np.sqrt(np.vecdot(vectors, vectors))[:, None]
    return vectors


def as_base64(vector: Vectors) -> str:
    return base64.b64encode(vector.astype(VECTOR_TYPE).tobytes()).decode()


def _decoded(text: str) -> Vectors:
    return np.frombuffer(base64.b64decode(text, validate=True), VECTOR_TYPE)


def _unreadable(name: str) -> InvalidError:
    detail = f"{name} is neither a JSON array of numbers nor base64 of little-endian 32-bit floats."
    return InvalidError("invalid_vector", detail)
