import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from reidloop_engine.data.images import BACKGROUND, decode, encode_jpeg, visible_only
from reidloop_engine.data.masking import mask_face
from reidloop_engine.errors import ImageError
from tests.support.files import picture, saved

UPRIGHT = decode(picture(format="PNG"))


def test_every_mode_and_rotation_decodes_to_the_upright_rgb_image():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    grey, palette = UPRIGHT.convert("L"), UPRIGHT.convert("P")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    cases = [
        (saved(UPRIGHT.convert("RGBA"), "PNG"), UPRIGHT, 0),
        (saved(UPRIGHT, "BMP"), UPRIGHT, 0),
        (saved(UPRIGHT, "WEBP", lossless=True), UPRIGHT, 0),
        (saved(UPRIGHT.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif), UPRIGHT, 0),
        (saved(UPRIGHT.convert("CMYK"), "JPEG", quality=100), UPRIGHT, 3),
        (saved(grey, "PNG"), grey, 0),
        (saved(deep, "PNG"), grey, 1),
        (saved(palette, "PNG"), palette, 0),
    ]
    for content, expected, tolerance in cases:
        np.testing.assert_allclose(np.asarray(decode(content), int), expected.convert("RGB"), atol=tolerance)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (picture(format="GIF"), "not a JPEG"),
        (saved(Image.new("1", (6000, 6000)), "PNG"), "limit of 25,000,000"),
    ],
    ids=["gif", "bomb"],
)
def test_other_formats_and_bombs_are_refused(content, cause):
    with pytest.raises(ImageError, match=cause):
        decode(content)


def test_a_mistyped_exif_tag_does_not_hide_the_rotation():
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: "abc"})
    make, resolution = b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02"  # text, where a fraction belongs
    assert make in exif.tobytes()
    assert decode(saved(UPRIGHT, "JPEG", exif=exif.tobytes().replace(make, resolution))).size == (32, 16)


def test_a_stored_image_carries_none_of_its_sources_comments():
    assert b"taken of Ann" not in encode_jpeg(decode(saved(UPRIGHT, "JPEG", comment="taken of Ann")))


def with_a_clear_top(mode, format, **options):
    """The upper half is transparent, over noise."""
    if mode == "P":
        indices = np.random.default_rng(0).integers(128, size=(32, 16), dtype=np.uint8)
        indices[16:] += 128
        image = Image.fromarray(indices)
        image.putpalette(np.random.default_rng(1).bytes(768))
        return saved(image, format, transparency=bytes(128) + b"\xff" * 128), image.convert("RGB")
    image, alpha = UPRIGHT.convert(mode), Image.new("L", UPRIGHT.size, 255)
    alpha.paste(0, (0, 0, 16, 16))
    image.putalpha(alpha)
    return saved(image, format, **options), image.convert("RGB")


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGBA", "PNG", {}),
        ("LA", "PNG", {}),
        ("P", "PNG", {}),
        ("RGBA", "WEBP", {"lossless": True, "exact": True}),
    ],
)
def test_transparent_pixels_are_neither_seen_nor_kept(mode, format, options):
    content, whole = with_a_clear_top(mode, format, **options)
    whole.paste(BACKGROUND, (0, 0, 16, 16))
    assert decode(content).tobytes() == whole.tobytes()
    assert visible_only(content) == saved(whole, "PNG")


def test_a_kept_file_has_the_same_pixels_and_nothing_else():
    exif, text, other = Image.Exif(), PngImagePlugin.PngInfo(), decode(picture(1))
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "secret"})
    text.add_text("place", "secret")
    thumbnail, plain = exif.tobytes() + picture(1), saved(UPRIGHT, "JPEG")
    two_frames = {"save_all": True, "append_images": [other]}
    for content in [
        saved(UPRIGHT, "JPEG", exif=thumbnail, comment="secret", progressive=True),
        saved(UPRIGHT, "JPEG", xmp=b"secret", restart_marker_blocks=1, keep_rgb=True),
        saved(UPRIGHT.convert("CMYK"), "JPEG", comment="secret"),
        saved(UPRIGHT, "MPO", **two_frames),
        plain + picture(1),
        saved(UPRIGHT, "PNG", pnginfo=text, exif=exif),
        saved(UPRIGHT, "PNG") + b"secret",
        saved(UPRIGHT, "BMP") + b"secret",
        saved(UPRIGHT, "WEBP", exif=thumbnail),
    ]:
        kept = visible_only(content)
        assert np.array_equal(decode(kept), decode(content))
        assert b"secret" not in kept
        assert kept.count(b"\xff\xd8\xff") == content.startswith(b"\xff\xd8"), "no second image"
        assert visible_only(kept) == kept
    assert visible_only(saved(UPRIGHT, "PNG", **two_frames)) == saved(UPRIGHT, "PNG")
    assert visible_only(plain) == plain


@pytest.mark.parametrize("scale", [1, 4])
def test_masking_removes_the_heads_detail_at_any_size_and_leaves_the_body(scale):
    image = decode(picture(size=(32, 64), format="PNG")).resize((64 * scale, 128 * scale))
    before, after = np.asarray(image, float), np.asarray(mask_face(image), float)
    head = np.s_[: 24 * scale, 14 * scale : 50 * scale]
    assert after[head].std((0, 1)).max() < 0.25 * before[head].std()
    assert np.array_equal(after[26 * scale :], before[26 * scale :])
