import math

import pytest
import torch

from reidloop_engine.recipes.schema import ReplayRecipe
from reidloop_engine.training import losses
from reidloop_engine.training.objective import Batch, overall_loss

POINTS = torch.tensor([[0.0], [1.0], [3.0], [7.0]])
LABELS = torch.tensor([0, 0, 0, 1])


def test_classification_is_eq_8():
    loss = losses.classification_loss(torch.tensor([[2.0, 0.0]]), torch.tensor([0]))
    assert loss.item() == pytest.approx(-math.log(math.exp(2) / (math.exp(2) + 1)))


def test_triplet_is_eq_9_and_10():
    positive, negative = losses.hardest_distances(POINTS, LABELS)
    assert positive.tolist() == pytest.approx([3, 2, 3, 0], abs=1e-5)
    assert negative.tolist() == pytest.approx([7, 6, 4, 4])
    expected = [math.log(1 + math.exp(margin)) for margin in (-4, -4, -1, -4)]
    assert losses.triplet_loss(POINTS, LABELS).tolist() == pytest.approx(expected, rel=1e-4)


def test_contrastive_is_the_cross_entropy_of_finding_ones_positive():
    features = torch.tensor([[1.0, 0.0], [0.6, 0.8], [0.8, 0.6]])
    loss = losses.contrastive_loss(features, torch.tensor([0, 0, 1]))
    assert loss[0].item() == pytest.approx(-math.log(math.exp(6) / (math.exp(6) + math.exp(8))))
    assert loss[2].item() == 0


@pytest.mark.parametrize("loss", [losses.triplet_loss, losses.contrastive_loss])
@pytest.mark.parametrize("labels", [[0, 0, 0], [0, 1, 2], [0, 0, 1]])
def test_repeated_images_and_lone_people_keep_the_gradient_finite(loss, labels):
    features = torch.ones(3, 4, requires_grad=True)
    loss(features, torch.tensor(labels)).sum().backward()
    assert features.grad.isfinite().all()


@pytest.mark.parametrize("distillation", [losses.feature_distillation, losses.affinity_distillation])
def test_distillation_is_zero_only_for_the_previous_features(distillation):
    previous, other = torch.randn(2, 8, 4, generator=torch.Generator().manual_seed(0))
    assert distillation(3 * previous, previous).item() == pytest.approx(0, abs=1e-5)
    assert distillation(other, previous).item() > 0.1


def test_the_four_batches_are_weighted_as_in_eq_14():
    batches = [
        Batch(None, None, replayed, restyled) for replayed in (False, True) for restyled in (False, True)
    ]
    identity = [torch.full((3,), value) for value in (1.0, 10.0, 100.0, 1000.0)]
    loss = overall_loss(batches, identity, ReplayRecipe(weight=0.5, style_weight=4.5))
    assert loss.item() == 1 + 4.5 * 10 + 0.5 * (100 + 4.5 * 1000)
