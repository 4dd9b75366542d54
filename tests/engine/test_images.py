import numpy as np
import pytest
from PIL import ExifTags, Image

from reidloop_engine.data.images import decode, encode_jpeg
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


@pytest.mark.parametrize("scale", [1, 4])
def test_masking_removes_the_heads_detail_at_any_size_and_leaves_the_body(scale):
    image = decode(picture(size=(32, 64), format="PNG")).resize((64 * scale, 128 * scale))
    before, after = np.asarray(image, float), np.asarray(mask_face(image), float)
    head = np.s_[: 24 * scale, 14 * scale : 50 * scale]
    assert after[head].std((0, 1)).max() < 0.25 * before[head].std()
    assert np.array_equal(after[26 * scale :], before[26 * scale :])
