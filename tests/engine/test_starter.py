"""Drawn people, and the starter that is trained on them."""

from dataclasses import asdict, replace
from itertools import islice

import numpy as np
import pytest
import torch

from reidloop_engine.drawing.cameras import Camera
from reidloop_engine.drawing.figures import Figure, Region
from reidloop_engine.drawing.outfits import look_alike, random_outfit
from reidloop_engine.drawing.people import drawn_site
from reidloop_engine.errors import RecipeError
from reidloop_engine.evaluation.evaluate import evaluate
from reidloop_engine.networks import tensor_file
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import ACCURATE, DEFAULT, QUICK
from reidloop_engine.starter.training import Plan, StarterTrainer
from reidloop_engine.starter.weights import DIFFERENCE, KIND, first_weights, load_starter, starter_fits

TINY_PLAN = Plan(steps=3, families=1, small_share=0.5)


def test_a_drawn_site_depends_on_its_seed_alone_and_not_on_the_order_of_reading():
    one, again, other = (drawn_site(seed, people=3, cameras=2) for seed in (1, 1, 2))
    crops = [one.read(index) for index in range(6)]
    assert [again.read(index) for index in reversed(range(6))] == crops[::-1]
    assert len({*crops, *(other.read(index) for index in range(6))}) == 12


def test_a_crops_regions_say_where_the_head_the_trunk_and_the_legs_are():
    random, rows = np.random.default_rng(0), {region: [] for region in Region}
    for _ in range(20):
        regions = np.asarray(Camera(random).photograph(Figure(random_outfit(random)), random).regions)
        assert 0.1 < (regions > 0).mean() < 0.9
        for region, found in rows.items():
            found += np.nonzero(regions == region)[0].tolist()
    assert np.mean(rows[Region.HEAD]) < 30 < np.mean(rows[Region.TRUNK]) < 64 < np.mean(rows[Region.LEGS])


def test_a_look_alike_is_another_person_who_shares_a_main_colour():
    random = np.random.default_rng(0)
    for _ in range(50):
        other = look_alike(first := random_outfit(random), random)
        assert repr(other) != repr(first)
        pairs = ((first.top, other.top), (first.bottom, other.bottom))
        assert any(np.array_equal(ours.fabric.colour, theirs.fabric.colour) for ours, theirs in pairs)


def test_the_shipped_starter_is_small_and_comes_from_the_default_plan():
    assert DIFFERENCE.stat().st_size <= 10_000_000
    assert tensor_file.parse(KIND, DIFFERENCE.read_bytes())[1]["plan"] == asdict(Plan())


def test_the_starter_tells_new_drawn_people_apart_where_the_bare_backbone_cannot(runtime):
    people = drawn_site(seed=7, people=24, cameras=2)
    bare = evaluate(Embedder.from_pretrained(DEFAULT.network, Pretrained()), people, runtime)
    assert evaluate(load_starter(Pretrained()), people, runtime).map > bare.map + 30


def test_a_new_lineage_starts_from_the_starter_wherever_it_fits():
    assert all(starter_fits(recipe.network) for recipe in (DEFAULT, ACCURATE, QUICK))
    for change in ({"pooling": "token"}, {"transformer_blocks": 2}, {"backbone": "facebook/dinov2-base"}):
        assert not starter_fits(replace(DEFAULT.network, **change))
    small, shipped = first_weights(QUICK.network, Pretrained()).state_dict(), load_starter(Pretrained())
    different = [name for name, tensor in shipped.state_dict().items() if not tensor.equal(small[name])]
    assert different == ["backbone.vit.pos_embed"]


@torch.no_grad()
def test_body_pooling_gives_the_class_token_until_it_is_trained():
    network, images = replace(QUICK.network, transformer_blocks=3), torch.rand(2, 3, 56, 28)
    body, token = (
        Embedder.from_pretrained(replace(network, pooling=pooling), Pretrained())(images).embedding
        for pooling in ("body", "token")
    )
    torch.testing.assert_close(body, token, atol=1e-4, rtol=1e-4)


def test_training_resumes_exactly_and_its_file_gives_the_trained_vectors(runtime, tmp_path):
    whole, resumed = (StarterTrainer(TINY_PLAN, Pretrained(), runtime) for _ in range(2))
    steps = whole.run()
    assert len(list(islice(steps, 1))) == 1
    resumed.restore(saved := whole.save())
    assert list(resumed.run()) == list(steps)
    assert resumed.difference() == whole.difference()

    (file := tmp_path / "difference").write_bytes(whole.difference())
    images = torch.rand(2, 3, DEFAULT.network.height, DEFAULT.network.width)
    trained = whole.eval()._embedders[-1].cpu()(images).embedding
    loaded = load_starter(Pretrained(), difference=file)(images).embedding
    torch.testing.assert_close(loaded, trained, atol=0.01, rtol=0.01)

    resumed.plan = replace(TINY_PLAN, seed=1)
    with pytest.raises(RecipeError, match="another plan"):
        resumed.restore(saved)
