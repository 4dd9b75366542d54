"""From an upload's options to its recipe."""

import json
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session, load_only

from reidloop_engine.audit.report import COPY_SSIM
from reidloop_engine.errors import RecipeError
from reidloop_engine.recipes.named import DEFAULT, named_recipe
from reidloop_engine.recipes.schema import Recipe
from reidloop_services.core.errors import ConflictError, NotFoundError
from reidloop_services.core.settings import Settings
from reidloop_services.jobs.tables import ACTIVE, Job, Stage
from reidloop_services.models.recipes import BASES, departures, dump_recipe, override, parse_recipe
from reidloop_services.models.service import current_memory_id, lineage_head
from reidloop_services.models.tables import Version
from reidloop_services.sites.schemas import UpdateOptions
from reidloop_services.sites.service import find_domain
from reidloop_services.updates.job import PUBLISH, UPDATE


def base_of(recipe: Recipe) -> Recipe:
    """The named recipe that it was made from, with the values that this release gives it."""
    return BASES[departures(dump_recipe(recipe)).base]


def resolve_recipe(session: Session, options: UpdateOptions) -> Recipe:
    """An update inherits the named recipe and the network, and no other override."""
    lineage = _expected_lineage(session)
    if options.recipe:
        base = named_recipe(options.recipe)
        # A named recipe may have had another network when the lineage began, or an override of it.
        keeps_network = not options.fresh and any(base_of(one).network == base.network for one in lineage)
    else:
        base = base_of(lineage[0]) if lineage else DEFAULT
        keeps_network = bool(lineage)
    recipe = override(replace(base, network=lineage[0].network) if keeps_network else base, options.set)
    recipe = replace(recipe, base=None if recipe.name == base.name else base.name)
    if lineage and options.train and not options.fresh:
        require_same_network(recipe, lineage[0])
    for name in recipe.replay.extra_domains:
        extra_memory_id(session, name)
    return recipe


def require_private_memory(recipe: Recipe, settings: Settings) -> None:
    memory, limit = recipe.memory, settings.max_memory_similarity
    optimised = memory.epochs and (memory.matching_weight or memory.identity_weight or memory.feature_weight)
    refusals = {
        "train.multi_source needs the photographs of earlier sites": recipe.train.multi_source,
        "memory.masked=false would store faces": not memory.masked,
        f"memory.start={memory.start} only selects photographs": memory.start in ("random", "kcenter"),
        "With memory.epochs or all of its weights at 0, the memory is photographs": memory.is_of_people
        and not optimised,
    }
    for reason, applies in refusals.items():
        if applies:
            raise RecipeError(f"{reason}, and the service keeps none. That is for the engine's benchmarks.")
    if not settings.keep_photographs and (memory.max_similarity or 1) > COPY_SSIM:
        raise RecipeError(
            f"The memory of the recipe {recipe.name!r} may copy photographs, and this installation keeps "
            f"none (REIDLOOP_KEEP_PHOTOGRAPHS). Use `default`, or set memory.max_similarity={COPY_SSIM}."
        )
    if limit is not None and (memory.max_similarity is None or memory.max_similarity > limit):
        raise RecipeError(
            f"The recipe {recipe.name!r} has memory.max_similarity={json.dumps(memory.max_similarity)}, and "
            f"REIDLOOP_MAX_MEMORY_SIMILARITY allows {limit} at most. Lower it, or name the recipe `default`."
        )


def require_same_network(recipe: Recipe, lineage: Recipe) -> None:
    if recipe.network != lineage.network:
        raise ConflictError(
            "lineage_mismatch",
            f"The recipe {recipe.name!r} uses {recipe.network}, but the lineage uses {lineage.network}. "
            "Name no recipe to go on with it, or start a new lineage, with the option `fresh`.",
        )


def extra_memory_id(session: Session, name: str) -> str:
    try:
        if memory_id := current_memory_id(session, find_domain(session, name).id):
            return memory_id
    except NotFoundError:
        pass
    raise RecipeError(f"replay.extra_domains names {name!r}, but no such site has a memory. Leave it out.")


def _expected_lineage(session: Session) -> list[Recipe]:
    """The recipes of the live lineage, newest first, unless a queued update is about to start another."""
    live = lineage_head(session)
    publishing = Job.stages.any((Stage.name == PUBLISH.name) & Stage.state.in_(ACTIVE))
    queued = select(Job).where(UPDATE.jobs, Job.state.in_(ACTIVE), publishing)
    for request in map(UPDATE.request_of, session.scalars(queued.order_by(Job.turn.desc())).all()):
        # One that chose no recipe may yet turn out to be for evaluation only, and binds nobody.
        goes_live = request.train and request.promote and not request.defer
        if goes_live and request.recipe_chosen and (request.fresh or live is None):
            return [request.recipe]
    versions = select(Version).options(load_only(Version.parent, Version.fresh, Version.recipe))
    by_number = {one.version: one for one in session.scalars(versions)}
    recipes, version = [], live
    while version:
        recipes.append(parse_recipe(version.recipe))
        version = None if version.fresh or version.parent is None else by_number[version.parent]
    return recipes
