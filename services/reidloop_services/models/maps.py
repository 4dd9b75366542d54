"""The way from one version's embedding to another's. A version holds the maps from its parent and back."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.search import Vectors
from reidloop_engine.search.maps import MapPair
from reidloop_services.core.storage.store import Store
from reidloop_services.models.tables import Version

LOADED_PAIRS = 32


class Hop(NamedTuple):
    child: int
    maps_key: str
    forward: bool  # from the parent to the child


Route = Sequence[Hop]


def routes_to(session: Session, target: int) -> dict[int, Route]:
    """From each version that has one, the target included. Versions form trees, so there is no choice."""
    edges = select(Version.parent, Version.version, Version.maps_key).where(Version.maps_key.is_not(None))
    arrivals: dict[int, list[tuple[int, Hop]]] = {}
    for parent, child, key in session.execute(edges):
        assert parent is not None
        assert key
        arrivals.setdefault(child, []).append((parent, Hop(child, key, forward=True)))
        arrivals.setdefault(parent, []).append((child, Hop(child, key, forward=False)))
    routes: dict[int, Route] = {target: ()}
    for reached in (frontier := [target]):
        for source, hop in arrivals.get(reached, ()):
            if source not in routes:
                routes[source] = (hop, *routes[reached])
                frontier.append(source)
    return routes


def retained_by(session: Session, route: Route) -> dict[str, float]:
    """By site, the percentage of re-embedding's mAP that is left: the product of what each hop measured."""
    hops = []
    for hop in route:
        mapped, reembedded = ("forward", "new") if hop.forward else ("backward", "old")
        measured = session.get_one(Version, hop.child).mapping or {}
        hops.append({site: scores[mapped] / scores[reembedded] for site, scores in measured.items()})
    sites = [site for site in hops[0] if all(site in shares for shares in hops)] if hops else []
    return {site: round(100 * prod(shares[site] for shares in hops), 1) for site in sites}


class Maps:
    """Holds the maps in use."""

    def __init__(self, store: Store) -> None:
        self._load = lru_cache(LOADED_PAIRS)(lambda key: MapPair.from_bytes(store.get(key)))

    def follow(self, route: Route, vectors: Vectors) -> Vectors:
        for hop in route:
            pair = self._load(hop.maps_key)
            vectors = (pair.forward if hop.forward else pair.backward)(vectors)
        return vectors
