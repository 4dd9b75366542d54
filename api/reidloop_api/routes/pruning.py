from fastapi import APIRouter

from reidloop_api.bounded import BoundedRoute
from reidloop_api.dependencies import ContextDep
from reidloop_api.guard import EventDep, needs
from reidloop_services.access import roles
from reidloop_services.updates import pruning
from reidloop_services.updates.pruning import PruneRequest, Pruning

router = APIRouter(tags=["models"], route_class=BoundedRoute)


@router.post("/models/prune")
@needs(roles.PRUNE)
def prune_models(context: ContextDep, event: EventDep, request: PruneRequest) -> Pruning:
    """Delete old versions' weights and memories, except what search, a rollback or a job needs."""
    done = pruning.prune(context, request)
    event.target = "dry run" if done.dry_run else f"{len(done.pruned)} versions"
    return done
