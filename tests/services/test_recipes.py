import json
from dataclasses import replace

import pytest
from sqlalchemy import select, update

from reidloop.errors import ReidloopError
from reidloop.sites import read_recipe
from reidloop_engine.errors import RecipeError
from reidloop_engine.recipes.named import ACCURATE, DEFAULT, PAPER, PRIVATE, QUICK, RECIPES, named_recipe
from reidloop_services.core.errors import ConflictError
from reidloop_services.jobs.tables import Job
from reidloop_services.models.recipes import departures, dump_recipe, override, parse_recipe, requestable
from reidloop_services.models.scores import compare_versions
from reidloop_services.models.service import get_model
from reidloop_services.models.tables import Version
from reidloop_services.sites.schemas import UpdateOptions
from reidloop_services.updates.job import UPDATE
from reidloop_services.updates.recipes import resolve_recipe
from reidloop_services.updates.views import last_options
from tests.support.jobs import accept, add_finished_job
from tests.support.modes import embedded_only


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


OF_PEOPLE = "memory.people_per_group=1"


def earlier(recipe):
    """As an earlier release might have stored it: with a memory of people, and another network."""
    return override(recipe, [OF_PEOPLE, "network.transformer_blocks=11", "train.max_cpu_steps=250"])


def add_lineage(context, *recipes):
    with context.db.write() as session:
        for number, recipe in enumerate(recipes, 1):
            place = {"parent": number - 1 or None, "fresh": number == 1, "live": number == len(recipes)}
            job_id, gate = add_finished_job(session).id, {"passed": True, "checks": []}
            session.add(
                Version(version=number, job_id=job_id, recipe=dump_recipe(recipe), gate=gate, **place)
            )
            session.flush()


def resolved(context, **options):
    with context.db.read() as session:
        return resolve_recipe(session, UpdateOptions(**options))


@embedded_only
@pytest.mark.parametrize("recipe", [DEFAULT, ACCURATE, PRIVATE, QUICK], ids=lambda recipe: recipe.name)
def test_only_an_override_gives_a_memory_of_people_and_an_earlier_lineage_keeps_its_network(context, recipe):
    assert not resolved(context, recipe=recipe.name).memory.is_of_people
    add_lineage(context, earlier(recipe))
    going_on = replace(recipe, network=earlier(recipe).network)
    assert resolved(context) == resolved(context, recipe=recipe.name) == going_on
    assert resolved(context, recipe=recipe.name, fresh=True) == recipe
    assert resolved(context, set=[OF_PEOPLE]).memory.is_of_people


def with_removed_fields(fields, value):
    train = fields["train"] | {"dropped_patches": value, "whole_image_share": value}
    return fields | {"train": train, "replay": fields["replay"] | {"compatibility": value}}


def store_recipe(context, version, fields):
    with context.db.write() as session:
        session.execute(update(Version).filter_by(version=version).values(recipe=fields))


@pytest.mark.parametrize(
    "field", ["replay.compatibility", "train.dropped_patches", "train.whole_image_share"]
)
def test_a_removed_field_is_refused_by_name(field):
    with pytest.raises(RecipeError, match=f"{field}=0.5' sets no field"):
        override(DEFAULT, [f"{field}=0.5"])


@embedded_only
@pytest.mark.parametrize(("value", "differences"), [(0.0, 0), (0.5, 3)])
def test_a_version_with_removed_fields_opens_whole_and_its_lineage_goes_on(context, value, differences):
    stored = with_removed_fields(dump_recipe(QUICK), value)
    add_lineage(context, QUICK, QUICK)
    store_recipe(context, 2, stored)
    model = get_model(context, 2)
    assert (model.recipe, model.base_recipe, model.overrides) == (stored, "quick", [])
    assert len(compare_versions(context, 1, 2).recipe) == differences
    assert resolved(context) == QUICK


@embedded_only
def test_a_waiting_update_with_removed_fields_keeps_the_rest_of_its_recipe(context):
    job_id = accept(context, "a").id
    with context.db.write() as session:
        job = session.get(Job, job_id)
        asked = UPDATE.request_of(job).recipe
        job.request = job.request | {"recipe": with_removed_fields(job.request["recipe"], 0.5)}
    with context.db.read() as session:
        assert UPDATE.request_of(session.get(Job, job_id)).recipe == asked


PAPER_LITE = [
    "name=paper-lite",
    "network.backbone=timm/resnet50.a1_in1k",
    "train.optimizer=adamw",
    "train.learning_rate=0.01",
    "train.head_learning_rate=0.001",
    "style.perceptual_network=timm/resnet18.a1_in1k",
    "style.pretrained=false",
]


@embedded_only
@pytest.mark.parametrize(
    "names", [{}, {"name": "ours", "base": "paper-lite"}, {"name": "ours"}, {"base": "paper"}], ids=str
)
def test_a_lineage_of_paper_lite_goes_on_with_its_values_but_no_request_names_it(context, names):
    lite = override(PAPER, PAPER_LITE)
    stored = with_removed_fields(dump_recipe(override(lite, ["train.steps=7"])), 0.0) | names
    add_lineage(context, lite)
    store_recipe(context, 1, stored)
    assert departures(stored) == ("paper-lite", ["train.steps=7"])
    assert resolved(context) == lite
    base, overrides = requestable(stored)
    again = resolved(context, recipe=base, set=["name=paper-lite", *overrides])
    assert again == override(lite, ["train.steps=7", 'base="paper"'])
    with pytest.raises(RecipeError, match="no recipe named 'paper-lite'"):
        resolved(context, recipe="paper-lite")


@embedded_only
def test_a_lineage_takes_every_recipe_that_it_has_used_and_refuses_another_network(context):
    network = earlier(DEFAULT).network
    add_lineage(context, earlier(PRIVATE), replace(QUICK, network=network))
    assert resolved(context) == replace(QUICK, network=network)
    assert resolved(context, recipe="default") == replace(DEFAULT, network=network)
    assert resolved(context, recipe="default", set=["network.height=140"]).network == network
    for options in ({"recipe": "accurate"}, {"recipe": "default", "set": ["network.height=154"]}):
        with pytest.raises(ConflictError, match="start a new lineage"):
            resolved(context, **options)


@embedded_only
@pytest.mark.parametrize("name", ["accurate", "ours", "paper"])
def test_later_updates_inherit_the_named_recipe_and_the_network_even_from_a_queued_update(context, name):
    """A recipe file gives its own name, and is sent as overrides of its base."""
    trial = [f"name={name}", "train.steps=20", "seed=3", "train.max_cpu_steps=500", "network.height=140"]
    accept(context, "a", recipe="accurate", set=[*trial, "network.width=70", OF_PEOPLE])
    assert resolved(context) == replace(ACCURATE, network=replace(ACCURATE.network, height=140, width=70))


@embedded_only
def test_learning_an_upload_again_remembers_people_only_if_that_was_asked(context):
    accept(context, "a", set=[OF_PEOPLE])
    with context.db.read() as session:
        job = session.scalars(select(Job)).one()
    assert OF_PEOPLE in last_options(context, job.upload_id)["set"]
    with context.db.write() as session:
        as_before = {name: value for name, value in job.request.items() if name != "overrides"}
        session.execute(update(Job).values(request=as_before))
    assert OF_PEOPLE not in last_options(context, job.upload_id)["set"]
