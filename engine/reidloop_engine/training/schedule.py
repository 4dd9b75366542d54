"""How long training runs, and its learning rate along the way."""

import math

from reidloop_engine.recipes.schema import Recipe, StyleRecipe, TrainRecipe

COSINE_WARMUP_SHARE = 0.1
LINEAR_WARMUP_SHARE, LINEAR_DECAY_SHARE = 0.04, 0.7
EMBEDDED_FOR_ONE_TRAINED = 3  # images that take about as long


def _steps_per_epoch(train: TrainRecipe, images: int) -> float:
    return max(1.0, images / (train.people_per_batch * train.images_per_person))


def _cap(steps: int, max_cpu_steps: int | None, device: str) -> int:
    return min(steps, max_cpu_steps) if max_cpu_steps and device == "cpu" else steps


def training_steps(train: TrainRecipe, images: int, *, first: bool, device: str) -> int:
    if train.steps:
        return train.steps
    epochs = train.first_epochs if first else train.later_epochs
    steps = max(train.min_steps, round(epochs * _steps_per_epoch(train, images)))
    return _cap(steps, train.max_cpu_steps, device)


def style_steps(style: StyleRecipe, device: str) -> int:
    return _cap(style.steps, style.max_cpu_steps, device)


def checkpoint_steps(steps: int, checkpoints: int) -> set[int]:
    """Early, middle and late: the steps after which condensation wants the weights."""
    if checkpoints == 1:
        return {steps}
    return {
        math.ceil(steps * (0.2 + 0.8 * (number / (checkpoints - 1))) - 1e-6) for number in range(checkpoints)
    }


def linking_steps(recipe: Recipe, steps: int, tracks: int) -> list[int]:
    """The steps before which tracks are linked: early ones, when the model changes most.

    A short run on a large site links less often, or linking would take longer than training.
    """
    trained = steps * recipe.train.people_per_batch * recipe.train.images_per_person
    affordable = EMBEDDED_FOR_ONE_TRAINED * trained // (tracks * recipe.link.images_per_track)
    rounds = max(1, min(recipe.link.rounds, affordable))
    return sorted({int(steps * (number / rounds) ** 1.3) for number in range(rounds)})


def learning_rate_factor(train: TrainRecipe, step: int, steps: int, images: int) -> float:
    if train.schedule == "cosine":
        warmup = COSINE_WARMUP_SHARE * steps
        decay = 0.5 * (1 + math.cos(math.pi * step / steps))
    elif train.schedule == "linear":
        warmup = LINEAR_WARMUP_SHARE * steps
        decay = min(1.0, (steps - step) / (LINEAR_DECAY_SHARE * steps))
    else:
        warmup = train.warmup_epochs * _steps_per_epoch(train, images)
        decay = 0.1 if step >= train.decay_epoch * _steps_per_epoch(train, images) else 1.0
    return min(1.0, (step + 1) / max(1.0, warmup)) * decay
