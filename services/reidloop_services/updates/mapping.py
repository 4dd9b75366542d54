"""Fitting the maps between a candidate and its parent, while the site's images are still there."""

from collections.abc import Callable

from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.search.maps import MapPair
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.storage import keys
from reidloop_services.updates.inputs import open_update
from reidloop_services.updates.plan import Plan


def make_maps(
    attempt: Attempt, parent: Embedder, candidate: Embedder, progress: Callable[[float], None]
) -> MapPair:
    """An earlier attempt's are kept, since its measurements are."""
    if key := attempt.artifacts.get("maps"):
        return MapPair.from_bytes(attempt.store.get(key))
    with open_update(attempt, Plan.of(attempt.job)) as update:
        maps = update.fit_maps(parent, candidate, progress)
    key = attempt.store.put_bytes(attempt.key(keys.MODELS, "maps.safetensors"), maps.to_bytes())
    with attempt.write() as (session, _):
        attempt.keep(session, "maps", key)
    return maps
