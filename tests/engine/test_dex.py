from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from reidloop_engine.recipes.schema import DexRecipe
from reidloop_engine.training.dex import Dex, RunningCovariance, sample_classes

DOMAINS = [0, 0, 0, 1, 1, 1]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def direct(features, diagonal):
    covariance = features.T.cov(correction=0)
    return covariance.diag() if diagonal else covariance


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_online_covariance_equals_the_direct_one(diagonal):
    drifting = torch.randn(60, 4) @ torch.randn(4, 4) + torch.linspace(0, 5, 60)[:, None]
    groups = torch.randint(2, (60,))
    running = RunningCovariance(3, 4, diagonal)
    for batch in torch.arange(60).split([1, 7, 2, 30, 20]):
        running.update(drifting[batch], groups[batch])

    for group in (0, 1):
        torch.testing.assert_close(running.covariance[group], direct(drifting[groups == group], diagonal))
    assert not running.covariance[2].any(), "a group that was never seen adds nothing"


@pytest.mark.parametrize(
    "recipe",
    [DexRecipe("domain"), DexRecipe("domain", diagonal=True), DexRecipe("class")],
    ids=["dex", "diagonal", "isda"],
)
def test_the_closed_form_equals_an_average_over_sampled_augmentations(recipe):
    """It is log E[sum_j exp((w_j - w_y)' a)], which bounds the mean cross-entropy from above."""
    strength, weights, dex = 1.5, torch.randn(6, 4) / 4, Dex(recipe, DOMAINS, 4)
    seen_labels = torch.arange(300) % 6
    seen = torch.randn(300, 4) @ torch.randn(4, 4) * (0.3 + seen_labels[:, None] / 12)
    dex.observe(seen, seen_labels)
    features, labels = torch.randn(3, 4), torch.tensor([0, 2, 4])

    closed = functional.cross_entropy(
        *dex.logits(features, weights, labels, strength, None), reduction="none"
    )

    groups = torch.arange(6) if recipe.covariance == "class" else torch.tensor(DOMAINS)
    for feature, label, found in zip(features, labels, closed, strict=True):
        covariance = direct(seen[groups[seen_labels] == groups[label]], diagonal=False)
        if recipe != DexRecipe("domain"):
            covariance = covariance.diag().diag()
        augmented = torch.distributions.MultivariateNormal(feature, strength * covariance).sample([200_000])
        losses = functional.cross_entropy(
            augmented @ weights.T, label.expand(len(augmented)), reduction="none"
        )
        assert found.item() == pytest.approx(losses.exp().mean().log().item(), abs=0.01)
        assert found > losses.mean() > functional.cross_entropy(feature @ weights.T, label)


def test_dexlite_samples_classes_with_the_batchs_own_among_them():
    weights, labels = torch.arange(100.0)[:, None], torch.tensor([97, 3, 3, 50])
    draws = [sample_classes(weights, labels, 10, np.random.default_rng(seed)) for seed in range(2)]
    for rows, renumbered in draws:
        assert len(rows.unique()) == 10
        assert rows[renumbered, 0].tolist() == [97, 3, 3, 50]
    assert not torch.equal(draws[0][0], draws[1][0])


def test_dexlites_logits_are_columns_of_dexs():
    features, weights, labels = torch.randn(2, 4), torch.randn(6, 4), torch.tensor([5, 1])
    whole, lite = (
        Dex(replace(DexRecipe("domain"), sampled_classes=count), DOMAINS, 4) for count in (None, 3)
    )
    seen = torch.randn(30, 4), torch.arange(30) % 6
    whole.observe(*seen)
    lite.observe(*seen)

    expected, _ = whole.logits(features, weights, labels, 2, None)
    found, _ = lite.logits(features, weights, labels, 2, np.random.default_rng(0))

    columns, _ = sample_classes(torch.arange(6), labels, 3, np.random.default_rng(0))
    torch.testing.assert_close(found, expected[:, columns])
