"""The recipes that ship with reidloop."""

from dataclasses import replace

from reidloop_engine.errors import RecipeError
from reidloop_engine.recipes.schema import (
    MemoryRecipe,
    NetworkRecipe,
    Recipe,
    ReplayRecipe,
    StyleRecipe,
    TrainRecipe,
)

DEFAULT = Recipe(
    name="default",
    network=NetworkRecipe("facebook/dinov2-small", 140, 70),
    train=TrainRecipe(
        people_per_batch=16,
        first_epochs=30,
        later_epochs=20,
        min_steps=60,
        max_cpu_steps=200,
        optimizer="adamw",
        learning_rate=5e-5,
        head_learning_rate=3e-3,
        weight_decay=0.05,
        schedule="cosine",
        metric_loss="contrastive",
        label_smoothing=0.1,
        erase_probability=0.25,
    ),
    replay=ReplayRecipe(
        weight=0.5,
        style_weight=0.2,
        people_per_batch=12,
        images_per_person=2,
        styled_share=0.2,
        one_pass=True,
        feature_distillation=10,
        previous_weights_share=0.1,
    ),
    style=StyleRecipe(
        steps=2000,
        max_cpu_steps=150,
        batch_size=16,
        learning_rate=5e-4,
        shift="spread",
        perceptual_network="timm/resnet18.a1_in1k",
        pretrained=False,
    ),
    memory=MemoryRecipe(
        epochs=2,
        people_per_batch=16,
        real_images_per_person=8,
        matched_blocks=1,
        optimizer="adam",
        learning_rate=0.01,
    ),
)

QUICK = Recipe(
    name="quick",
    network=NetworkRecipe("facebook/dinov2-small", 56, 28),
    train=replace(DEFAULT.train, people_per_batch=8, steps=30),
    replay=replace(DEFAULT.replay, people_per_batch=8),
    style=replace(DEFAULT.style, steps=30),
    memory=replace(DEFAULT.memory, people=50, epochs=1),
)

PAPER = Recipe(name="paper")

PAPER_LITE = Recipe(
    name="paper-lite",
    network=NetworkRecipe("timm/resnet50.a1_in1k", 256, 128),
    train=TrainRecipe(optimizer="adamw", learning_rate=1e-3, head_learning_rate=1e-3),
    style=StyleRecipe(perceptual_network="timm/resnet18.a1_in1k", pretrained=False),
)

RECIPES = (DEFAULT, QUICK, PAPER, PAPER_LITE)


def named_recipe(name: str) -> Recipe:
    for recipe in RECIPES:
        if recipe.name == name:
            return recipe
    names = ", ".join(recipe.name for recipe in RECIPES)
    raise RecipeError(f"There is no recipe named {name!r}. Choose one of: {names}.")
