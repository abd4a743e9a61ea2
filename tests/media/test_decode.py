"""Valid images decode to the pixels that a viewer displays; invalid ones raise `MediaError`."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

from clonespot.media import decode, limits, probe
from clonespot.media.decode import read_image
from clonespot.media.errors import MediaError
from tests.support import formats, images
from tests.support.images import encode_image

GRAY_PIXELS = images.make_forged_pixels()
COLOR_PIXELS = np.random.default_rng(0).integers(0, 256, (61, 90, 3), dtype=np.uint8)


def decode_bytes(content, max_pixels=10**6):
    return read_image(io.BytesIO(content), max_pixels)


def get_error_code(content):
    with pytest.raises(MediaError) as raised:
        decode_bytes(content)
    return raised.value.code


@pytest.mark.parametrize("name", formats.LOSSLESS)
def test_lossless_format_decodes_exactly_at_any_size(name):
    content = formats.LOSSLESS[name](GRAY_PIXELS)
    np.testing.assert_array_equal(decode_bytes(content).pixels, GRAY_PIXELS)
    np.testing.assert_array_equal(
        decode_bytes(content, 5000).pixels, decode_bytes(encode_image(GRAY_PIXELS), 5000).pixels
    )


@pytest.mark.parametrize("name", formats.LOSSY)
def test_lossy_format_decodes_approximately(name):
    smooth = cv2.resize(COLOR_PIXELS[:4, :6], (144, 96))
    assert np.abs(decode_bytes(formats.LOSSY[name](smooth)).pixels - smooth.astype(int)).mean() < 3


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(image_format, orientation):
    image = decode_bytes(formats.encode_oriented(GRAY_PIXELS, orientation, image_format))
    assert image.native_size == (144, 96)
    assert np.abs(image.pixels - GRAY_PIXELS.astype(int)).mean() < 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_banded_decode_matches_whole_decode(orientation, monkeypatch):
    expected = decode_bytes(encode_image(COLOR_PIXELS), 2000).pixels
    monkeypatch.setattr(decode, "BAND_PIXELS", 700)
    content = formats.encode_oriented(COLOR_PIXELS, orientation, "PNG")
    np.testing.assert_array_equal(decode_bytes(content).pixels, COLOR_PIXELS)
    np.testing.assert_allclose(decode_bytes(content, 2000).pixels, expected, atol=1)


def test_downscaling_averages_areas_and_keeps_native_size():
    image = decode_bytes(encode_image(COLOR_PIXELS[:60]), 30 * 20)
    assert image.native_size == (90, 60)
    means = COLOR_PIXELS[:60].reshape(20, 3, 30, 3, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(image.pixels, means, atol=0.51)


def test_scaled_jpeg_decode_keeps_upright_native_size():
    image = decode_bytes(
        formats.encode_oriented(cv2.resize(GRAY_PIXELS, (1001, 667)), 6, "JPEG"), 10_000
    )
    assert image.native_size == (1001, 667)
    assert image.pixels.shape == (81, 122, 3)


@pytest.mark.parametrize("size", [(1, 1), (1, 70_000), (70_000, 1)])
def test_extreme_aspect_ratio_is_decoded(size):
    image = decode_bytes(encode_image(Image.new("L", size, 9)), 1000)
    assert image.native_size == size
    assert 0 < image.pixels.size <= 3000 and (image.pixels == 9).all()


def test_long_side_is_downscaled_to_warp_limit():
    image = decode_bytes(encode_image(Image.new("L", (40_000, 20))))
    assert (image.native_size, image.pixels.shape) == ((40_000, 20), (16, 32_000, 3))


def test_alpha_is_composited_on_white():
    layers = np.array([[[10, 20, 30, 0], [0, 0, 0, 128], [10, 20, 30, 255]]], np.uint8)
    assert decode_bytes(encode_image(layers)).pixels.tolist() == [
        [[255] * 3, [127] * 3, [10, 20, 30]]
    ]


@pytest.mark.parametrize(
    ("mode", "image_format", "transparent_value", "opaque_value"),
    [("L", "PNG", 7, 150), ("L", "GIF", 7, 150), ("I;16", "PNG", 7, 150 * 257)],
)
def test_color_key_is_composited_on_white(mode, image_format, transparent_value, opaque_value):
    image = Image.new(mode, (2, 1), opaque_value)
    image.putpixel((0, 0), transparent_value)
    assert decode_bytes(encode_image(image, image_format, transparency=transparent_value)).pixels[
        0, :, 0
    ].tolist() == [255, 150]


@pytest.mark.parametrize("name", [*formats.LOSSLESS, *formats.LOSSY])
def test_truncated_file_is_damaged_unless_pixels_are_complete(name):
    content = (formats.LOSSLESS | formats.LOSSY)[name](GRAY_PIXELS)
    expected = decode_bytes(content).pixels
    for length in np.linspace(16, len(content) - 1, 24, dtype=int):
        try:
            image = decode_bytes(content[:length])
        except MediaError as error:
            assert error.code == "damaged_file"
        else:  # a JPEG may lack the end of its last row of blocks
            assert image.damage or np.array_equal(image.pixels[:-32], expected[:-32])


@pytest.mark.parametrize("name", [*formats.LOSSLESS, *formats.LOSSY])
def test_corrupt_header_decodes_or_raises_media_error(name):
    content, rng = (formats.LOSSLESS | formats.LOSSY)[name](GRAY_PIXELS), np.random.default_rng(1)
    for _ in range(20):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(0, min(400, len(content)), 2)] = rng.integers(0, 256, 2)
        try:
            assert decode_bytes(damaged.tobytes(), 10_000).pixels.shape[2] == 3
        except MediaError as error:
            assert error.message.isprintable()


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP", "AVIF", "TIFF"])
def test_read_image_rejects_multiple_frames(image_format):
    second = Image.fromarray(images.make_authentic_pixels(1))
    assert (
        get_error_code(
            encode_image(GRAY_PIXELS, image_format, save_all=True, append_images=[second])
        )
        == "not_a_still"
    )


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"", "empty_file"),
        (b"just some text", "unsupported_format"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "unsupported_format"),
        (b"\0\0\0\x18ftypisom\0\0\0\0isommp42", "not_a_still"),
        (b"\x1a\x45\xdf\xa3 a WebM", "not_a_still"),
        (encode_image(GRAY_PIXELS, "TIFF", tiffinfo={254: 1}), "unsupported_format"),
        (images.BOMB_PNG, "too_many_pixels"),
        (images.build_raw_png(16_000, 16_000, 8, 0, []), "too_many_pixels"),
        (images.build_raw_png(1, 10**8, 8, 0, []), "too_many_pixels"),
    ],
    ids=range(9),
)
def test_invalid_file_raises_expected_code(content, code):
    assert get_error_code(content) == code


def test_200_megapixel_image_is_within_limits():
    with probe.open_still(io.BytesIO(images.build_raw_png(16_320, 12_240, 8, 2, []))) as image:
        assert image.size == (16_320, 12_240)


def test_oversized_file_is_rejected_without_reading(tmp_path):
    with (tmp_path / "sparse").open("wb+") as file, pytest.raises(MediaError, match="512 MiB"):
        file.truncate(limits.MAX_IMAGE_BYTES + 1)
        read_image(file, 1000)
