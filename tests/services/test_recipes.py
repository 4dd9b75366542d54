import pytest

from reidloop_engine.errors import RecipeError
from reidloop_engine.recipes.named import QUICK, RECIPES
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
    ],
)
def test_an_unknown_or_impossible_value_is_refused_by_name(assignment, named):
    with pytest.raises(RecipeError, match=named):
        override(QUICK, [assignment])
