"""The recipes that ship with reidloop."""

from dataclasses import replace

from reidloop_engine.errors import RecipeError
from reidloop_engine.recipes.schema import (
    DexRecipe,
    MemoryRecipe,
    NetworkRecipe,
    Recipe,
    ReplayRecipe,
    StyleRecipe,
    TrainRecipe,
)

DEFAULT = Recipe(
    name="default",
    network=NetworkRecipe("facebook/dinov2-small", 140, 70, pooling="body"),
    train=TrainRecipe(
        people_per_batch=48,
        images_per_person=2,
        first_epochs=30,
        later_epochs=10,
        min_steps=60,
        max_cpu_steps=300,
        optimizer="muon",
        learning_rate=6e-5,
        head_learning_rate=1.5e-3,
        weight_decay=0.05,
        schedule="linear",
        metric_loss="contrastive",
        label_smoothing=0.1,
        logit_scale=0.5,
        erase_probability=0.25,
        frozen_blocks=4,
        images_per_classifier_row=2,
    ),
    replay=ReplayRecipe(
        weight=0.5,
        style_weight=0,
        people_per_batch=8,
        images_per_person=2,
        styled_share=0.1,
        one_pass=True,
        feature_distillation=20,
        previous_weights_share=0.25,
        enough_images=1500,
        frozen_neck=True,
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
        start="mixed",
        max_similarity=0.8,
        checkpoints=1,
        epochs=3,
        people_per_batch=16,
        real_images_per_person=4,
        matched_blocks=0,
        identity_weight=0,
        feature_weight=10,
        jitter=True,
        optimizer="adam",
        learning_rate=0.015,
        people_per_group=20,
    ),
    dex=DexRecipe(strength=0.1),
)

ACCURATE = replace(
    DEFAULT,
    name="accurate",
    network=replace(DEFAULT.network, height=196, width=98),
    train=replace(DEFAULT.train, max_cpu_steps=600),
)

PRIVATE = replace(DEFAULT, name="private")

QUICK = Recipe(
    name="quick",
    network=replace(DEFAULT.network, height=56, width=28),
    # On images this small, Muon's own work would be most of a step. The last four settings suit AdamW.
    train=replace(
        DEFAULT.train,
        people_per_batch=8,
        images_per_person=4,
        steps=30,
        optimizer="adamw",
        learning_rate=1.2e-4,
        schedule="cosine",
        layer_decay=0.9,
    ),
    replay=replace(DEFAULT.replay, feature_distillation=10, enough_images=1),
    style=replace(DEFAULT.style, steps=30),
    memory=replace(DEFAULT.memory, people=50),
    dex=DEFAULT.dex,
)

# The paper's own SGD moves a pixel by far less than a grey level, which is lost when the image is stored.
PAPER = Recipe(
    name="paper", memory=MemoryRecipe(optimizer="adam", learning_rate=0.02, epochs=10, gate_width=0.05)
)

PAPER_SMALL = replace(PAPER, name="paper-small", network=NetworkRecipe("timm/resnet18.tv_in1k", 128, 64))

RECIPES = (DEFAULT, ACCURATE, PRIVATE, QUICK, PAPER, PAPER_SMALL)


def named_recipe(name: str) -> Recipe:
    for recipe in RECIPES:
        if recipe.name == name:
            return recipe
    names = ", ".join(recipe.name for recipe in RECIPES)
    raise RecipeError(f"There is no recipe named {name!r}. Choose one of: {names}.")
