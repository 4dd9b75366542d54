from dataclasses import replace

import pytest
import timm
import torch
from torch.nn import functional

from reidloop_engine import pixels
from reidloop_engine.errors import WeightsError
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import QUICK
from reidloop_engine.style.network import StyleModel, apply_kernels
from reidloop_engine.style.training import channel_statistics, shift_colours, train_style


def test_each_image_gets_its_own_convolution():
    random = torch.Generator().manual_seed(0)
    images, predicted = torch.rand(3, 3, 8, 6, generator=random), torch.randn(3, 84, generator=random)
    for image, values, result in zip(images, predicted, apply_kernels(images, predicted), strict=True):
        padded = functional.pad(image, (1, 1, 1, 1), mode="replicate")
        torch.testing.assert_close(
            result, functional.conv2d(padded, values[:81].view(3, 3, 3, 3), values[81:])
        )


def test_an_untrained_model_changes_nothing():
    images = torch.rand(2, 3, 56, 28)
    torch.testing.assert_close(StyleModel().eval().restyle(images), images)


def test_the_model_moves_a_shifted_image_toward_its_domain(site, runtime):
    recipe = replace(QUICK, style=replace(QUICK.style, steps=60))
    trained = train_style(site.train, recipe, recipe.style.steps, Pretrained(), runtime)
    model = runtime.place(StyleModel.from_bytes(trained.to_bytes()))
    unseen = runtime.pixels(pixels.load(site.evaluation, range(len(site.evaluation)), recipe.network))
    tint = torch.tensor([[0.12, 0.0, -0.12], [0.0, 0.0, 0.0]], device=runtime.device)
    shifted = shift_colours(unseen, channel_statistics(unseen) + tint)

    restyled = model.restyle(shifted)

    def distance_to_domain(images):
        return (images.mean((0, 2, 3)) - unseen.mean((0, 2, 3))).abs().mean()

    assert distance_to_domain(restyled) < 0.7 * distance_to_domain(shifted)
    assert functional.l1_loss(restyled, unseen) < functional.l1_loss(shifted, unseen)


@torch.no_grad()
def test_the_style_model_starts_from_timms_mobilenet_as_from_torchvisions():
    reference, model = timm.create_model("mobilenetv3_small_100"), StyleModel()
    images = torch.rand(4, 3, 64, 32, generator=torch.Generator().manual_seed(0))
    model.load_pretrained(reference.state_dict())
    torch.testing.assert_close(
        model.features(images), reference.forward_features(images), atol=2e-3, rtol=1e-3
    )
    with pytest.raises(WeightsError, match="Missing key"):
        model.load_pretrained({"conv_stem.weight": reference.conv_stem.weight})
