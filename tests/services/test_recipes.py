import json

import pytest

from reidloop.errors import ReidloopError
from reidloop.recipe_file import read_recipe
from reidloop_engine.errors import RecipeError
from reidloop_engine.recipes.named import PAPER, QUICK, RECIPES, named_recipe
from reidloop_services.updates.recipes import dump_recipe, override, parse_recipe


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)
def test_a_stored_recipe_comes_back_equal(recipe):
    assert parse_recipe(dump_recipe(recipe)) == recipe


def test_overrides_change_single_fields():
    recipe = override(
        QUICK, ["train.steps=null", "seed = 7", "train.optimizer=sgd", 'replay.extra_domains=["a"]']
    )
    assert (recipe.train.steps, recipe.seed, recipe.train.optimizer) == (None, 7, "sgd")
    assert (recipe.replay.extra_domains, recipe.memory) == (("a",), QUICK.memory)


@pytest.mark.parametrize(
    ("assignment", "named"),
    [
        ("train.stepz=1", "train.stepz"),
        ("train=1", "train=1"),
        ("seed.x=1", "seed.x"),
        ("train.steps", "train.steps"),
        ("train.steps=many", "train.steps"),
        ("train.steps=0", "train.steps"),
        ("train.learning_rate=NaN", "train.learning_rate"),
        ("train.optimizer=lion", "train.optimizer"),
        ("network.height=100", "multiples of 14"),
        ("network.head=pcb", "network.head"),
        ("dex.covariance=camera", "dex.covariance"),
        ("dex.sampled_classes=1", "dex.sampled_classes"),
        ("memory.max_similarity=2", "memory.max_similarity"),
    ],
)
def test_an_unknown_or_impossible_value_is_refused_by_name(assignment, named):
    with pytest.raises(RecipeError, match=named):
        override(QUICK, [assignment])


def from_file(path, text):
    path.write_text(text, encoding="utf-8")
    base, assignments = read_recipe(path)
    return override(named_recipe(base), assignments)


def test_a_recipe_file_builds_on_its_base_and_takes_its_name(tmp_path):
    text = '\ufeffbase = "quick"\nseed = 3\n\n[train]\nsteps = "null"\n\n[dex]\ncovariance = "class"\n'
    expected = override(QUICK, ["name=Ours", "seed=3", "train.steps=null", "dex.covariance=class"])
    assert from_file(tmp_path / "Ours.TOML", text) == expected


def test_a_versions_stored_recipe_serves_as_a_recipe_file(tmp_path):
    assert from_file(tmp_path / "copy.json", json.dumps(dump_recipe(PAPER))) == PAPER


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("a.toml", "[train]\nstepz = 1", "train.stepz"),
        ("a.toml", "[train]\nsteps = 2026-01-01", "train.steps"),
        ("a.toml", 'base = "slow"', "slow"),
        ("a.toml", "[train", "cannot be read.*line 1|cannot be read.*end of document"),
        ("a.json", "[]", "must hold an object"),
    ],
)
def test_a_faulty_recipe_file_is_refused_with_the_cause(tmp_path, name, text, named):
    with pytest.raises((RecipeError, ReidloopError), match=named):
        from_file(tmp_path / name, text)


def test_a_recipe_stored_before_a_field_existed_keeps_its_behaviour():
    recipe = parse_recipe({"name": "default", "memory": {"epochs": 2}, "train": {"optimizer": "adamw"}})
    assert (recipe.memory.start, recipe.memory.max_similarity, recipe.memory.feature_weight) == (
        "kmeans",
        None,
        0,
    )
    assert (recipe.dex.covariance, recipe.train.frozen_blocks, recipe.train.layer_decay) == ("off", 0, 1)
