"""How a training run begins: from which weights, for how many steps, and at what precision."""

from typing import NamedTuple

from reidloop_engine.errors import RecipeError
from reidloop_engine.linking.site import has_unnamed_tracks
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.starter.weights import first_weights
from reidloop_engine.training.relinking import RelinkingTrainer
from reidloop_engine.training.schedule import training_steps
from reidloop_engine.training.task import Task
from reidloop_engine.training.trainer import Trainer


class Schedule(NamedTuple):
    """What depends on the machine."""

    steps: int
    precision: str


def plan_training(recipe: Recipe, images: int, *, first: bool) -> Schedule:
    runtime = Runtime.detect(recipe.train.precision)
    steps = training_steps(recipe.train, images, first=first, device=runtime.device.type)
    return Schedule(steps, runtime.precision)


def start_training(
    task: Task, parent: Embedder | None, pretrained: Pretrained, schedule: Schedule | None = None
) -> Trainer:
    recipe, first = task.recipe, parent is None
    if parent and parent.network != recipe.network:
        raise RecipeError(f"The recipe has {recipe.network}, but the model is {parent.network}.")
    steps, precision = schedule or plan_training(recipe, len(task.images), first=first)
    start = parent or first_weights(recipe.network, pretrained)
    kind = RelinkingTrainer if has_unnamed_tracks(task.images) else Trainer
    return kind(task, start, steps, Runtime.detect(precision), first=first)
