"""The ceiling, and the audit with the controls that show it can fail."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.metrics import structural_similarity
from sklearn.metrics import auc, roc_curve
from torchvision.transforms.v2.functional import gaussian_blur

from reidloop_engine import pixels
from reidloop_engine.audit.attacks import Suspicion, attack
from reidloop_engine.audit.auditor import audit_memory
from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.data.images import decode, encode_png
from reidloop_engine.memory.building import build_memory
from reidloop_engine.memory.memory import MemoryImage, as_image_set, divide_photographs
from reidloop_engine.memory.similarity import likeness, smooth, ssim, ssim_table
from reidloop_engine.networks.embedder import Embedder, Identifier
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import QUICK

NETWORK = replace(QUICK.network, transformer_blocks=1)
MIXED = replace(QUICK, network=NETWORK, memory=replace(QUICK.memory, epochs=2, people_per_group=1))
RAW = replace(MIXED, memory=replace(MIXED.memory, start="random", epochs=0, max_similarity=None))


def textured(person, shot):
    """Half of its coarse pattern is the person's, and half the photograph's."""
    own, chance = (np.random.default_rng(seed).random((14, 7, 3)) for seed in ([person], [person, 1, shot]))
    coarse = Image.fromarray((127 * (own + chance)).astype(np.uint8))
    return encode_png(coarse.resize((28, 56), Image.Resampling.BICUBIC))


def site_of(people, shots, photo=textured):
    rows = [(person, shot) for person in range(people) for shot in range(shots)]
    return ImageSet([Label(f"p{person}") for person, _ in rows], lambda index: photo(*rows[index]))


def floats(images, indices=None):
    return pixels.load(images, range(len(images)) if indices is None else indices, NETWORK) / 255


def noise_like(images):
    return torch.randn(images.shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def tools(runtime):
    embedder = Embedder.from_pretrained(NETWORK, Pretrained())

    def build(site, recipe, **options):
        torch.manual_seed(0)
        return build_memory(site, [Identifier(embedder, len(site.by_person))], recipe, runtime, **options)

    return build, lambda site, built, recipe: audit_memory(
        site, built, embedder, recipe, Pretrained(), runtime
    )


@pytest.fixture(scope="module")
def raw(tools):
    site = site_of(50, 20)
    return site, tools[0](site, RAW)


def changed(built, change):
    images = pixels.quantize(change(floats(as_image_set(built.images))))
    pairs = zip(built.images, images, strict=True)
    return replace(built, images=[MemoryImage(old.person_id, pixels.to_png(new)) for old, new in pairs])


def test_ssim_equals_scikit_images():
    a, b = floats(site_of(1, 2))[:, 0]
    assert ssim(a, b).item() == pytest.approx(
        structural_similarity(a.numpy(), b.numpy(), data_range=1), abs=0.005
    )


@pytest.mark.parametrize(
    "disguise",
    [
        lambda image: image + 0.12 * noise_like(image),
        lambda image: 0.3 * image + 0.5,
        lambda image: image.roll((2, -3), (2, 3)),
        lambda image: 0.6 * image.flip(-1).roll((1, 2), (2, 3)) + 0.03 * noise_like(image),
    ],
    ids=["noise", "contrast", "shift", "all with a mirror"],
)
def test_a_disguise_that_fools_plain_ssim_does_not_pass_the_ceiling(disguise):
    stranger, *own = floats(site_of(1, 80))
    photographs = torch.stack(own)
    copy = disguise(photographs[-1:]).clamp(0, 1)
    assert ssim_table(copy, photographs).max() < 0.8 < likeness(copy, photographs)
    assert likeness(stranger[None], photographs) < 0.8


@pytest.mark.parametrize("shots", [1, 2, 6])
@pytest.mark.parametrize(
    "photo", [textured, lambda person, _: textured(person, 0)], ids=["varied", "one frame"]
)
def test_no_stored_image_is_over_the_ceiling_however_few_the_photographs(tools, shots, photo):
    site = site_of(3, shots, photo)
    built = tools[0](site, MIXED)
    assert {image.person_id for image in built.images} == set(site.by_person)
    for image in built.images:
        stored = np.asarray(decode(image.png))
        for index in site.by_person[image.person_id]:
            real = np.asarray(decode(site.read(index)))
            moved = [
                np.roll(one, (y, x), (0, 1)) for one in (real, real[:, ::-1]) for y, x in np.ndindex(2, 2)
            ]
            assert max(structural_similarity(stored, one, channel_axis=2) for one in moved) <= 0.8


def test_a_person_for_whom_no_image_passes_is_left_out_and_counted(tools):
    blank = encode_png(Image.new("RGB", (28, 56), "grey"))
    site = site_of(3, 4, lambda person, shot: textured(person, shot) if person else blank)
    built = tools[0](
        site,
        replace(MIXED, memory=replace(MIXED.memory, epochs=5)),
        earlier=[MemoryImage("x", blank), MemoryImage("p0", blank)],
        earlier_ceiling=0.8,
    )
    audit = tools[1](site, built, MIXED)
    assert {image.person_id for image in built.images} == {"p1", "p2", "x"}, (
        "the optimiser's noise is no way in"
    )
    assert (audit.people_left_out, audit.images, audit.ceiling, audit.flagged) == (1, 4, 0.8, False)
    assert audit.membership.by_pixels is None
    assert all(part in " ".join(audit.notes) for part in ("1 people", "1 images come", "not measurable"))


@pytest.mark.parametrize("made_under", [None, 0.9])
def test_an_earlier_memory_with_a_looser_ceiling_is_not_carried_over(tools, made_under):
    earlier = [MemoryImage("x", textured(9, 0))]
    built = tools[0](site_of(2, 4), MIXED, earlier=earlier, earlier_ceiling=made_under)
    assert {image.person_id for image in built.images} == {"p0", "p1"}


def test_the_audit_says_how_many_images_pass_only_by_blurring(tools):
    def symmetric(person, _):
        image = np.asarray(decode(textured(person, 0)))
        return encode_png(Image.fromarray(np.maximum(image, image[:, ::-1])))

    site = site_of(2, 1, symmetric)
    assert "2 images pass only by blurring" in " ".join(tools[1](site, tools[0](site, MIXED), MIXED).notes)


def test_withheld_photographs_change_nothing_in_the_memory(tools):
    site, recipe = site_of(2, 10), replace(MIXED, memory=replace(MIXED.memory, max_similarity=None))
    withheld = [index for person in site.by_person for index in divide_photographs(site, person, 0).withheld]
    swapped = replace(site, read=lambda index: textured(9, 9) if index in withheld else site.read(index))
    assert len(withheld) == 4
    assert tools[0](site, recipe).images == tools[0](swapped, recipe).images


@pytest.mark.parametrize(("deviation", "shift"), [(0, 0), (0.1, 2)], ids=["raw", "noised and shifted"])
def test_a_memory_of_copies_is_flagged(tools, raw, deviation, shift):
    site, built = raw
    audit = tools[1](
        site, changed(built, lambda images: images.roll(shift, 2) + deviation * noise_like(images)), RAW
    )
    assert (audit.flagged, audit.copying.copies, audit.ceiling) == (True, 100, None)
    assert "no ceiling" in audit.notes[0]
    assert shift or audit.copying.memory.ssim > audit.copying.photographs.ssim
    assert audit.linkage.chance == 2
    assert (audit.presence.others, audit.presence.auc) == (0, None), "everyone is in this memory"
    assert deviation or min(audit.linkage.model, audit.linkage.pretrained) > 40
    assert audit.membership.by_pixels.auc.low > 0.9
    assert audit.membership.by_pixels.true_positives.value > 80


def test_a_memory_of_pure_noise_comes_out_at_chance(tools, raw):
    site, built = raw
    audit = tools[1](site, changed(built, lambda images: 0.5 + 0.3 * noise_like(images)), RAW)
    assert (audit.flagged, audit.copying.copies) == (False, 0)
    assert audit.copying.memory.perceptual_distance > audit.copying.photographs.perceptual_distance
    assert max(audit.linkage.model, audit.linkage.pretrained) <= 3 * audit.linkage.chance
    for found in (audit.membership.by_pixels, audit.membership.by_embedding, audit.membership.by_regression):
        assert found.auc.value == pytest.approx(0.5, abs=0.12), "three standard errors, at this size"
        assert found.true_positives.value < 8


def test_whether_a_person_went_in_shows_in_a_memory_of_them_and_not_in_one_of_strangers(tools):
    def dressed(person, shot):
        clothes = np.random.default_rng(person).integers(0, 256, (4, 1, 3), np.uint8)
        plain = Image.fromarray(clothes).resize((28, 56), Image.Resampling.NEAREST)
        return encode_png(Image.blend(plain, decode(textured(0, 5 * person + shot)), 0.15))

    site, recipe = site_of(56, 5, dressed), replace(RAW, memory=replace(RAW.memory, people=30, masked=False))
    built = tools[0](site, recipe)
    found = tools[1](site, built, recipe).presence
    assert (found.members, found.others) == (30, 26)
    assert 0.6 < found.auc.low <= found.auc.value <= found.auc.high

    strangers = [MemoryImage(one.person_id, dressed(100 + n, 0)) for n, one in enumerate(built.images)]
    carried = min(site.by_person.keys() - built.sources.keys())
    control = replace(built, images=[*strangers, MemoryImage(carried, dressed(999, 0))])
    found = tools[1](site, control, recipe).presence
    assert found.others == 25, "someone who is carried over is in the memory"
    assert found.auc.low < 0.5 < found.auc.high


def test_true_positives_need_a_hundred_withheld_photographs():
    found = attack([Suspicion(np.array([person + 1.0, person]), 1) for person in range(99)], seed=0)
    assert (found.auc.value, found.true_positives) == (1, None)


def test_an_attacks_area_equals_scikit_learns_with_ties():
    scores = np.random.default_rng(0).integers(0, 3, (60, 4)).astype(np.float32)
    found = attack([Suspicion(own, 2) for own in scores], seed=0)
    false, true, _ = roc_curve([1, 1, 0, 0] * 60, (scores - scores.mean(1, keepdims=True)).ravel())
    assert found.auc.low < found.auc.value == round(auc(false, true), 3) < found.auc.high
    assert found.true_positives.value == round(100 * true[false <= 0.01].max(), 3)


def test_smoothing_is_a_gaussian_blur():
    images = torch.rand(2, 3, 256, 16)
    torch.testing.assert_close(smooth(images), gaussian_blur(images, [9, 9], [2.0, 2.0]))
