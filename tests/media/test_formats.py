"""Images with a flaw that viewers tolerate, or with an unusual encoding, are decoded in full."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from clonespot.media.decode import read_image
from tests.support import formats, images
from tests.support.images import encode_image

PIXELS = images.make_forged_pixels()
GRAY = PIXELS[..., 0]
XMP = b'<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="6"/>'


def assert_decodes_to(content, expected, tolerance=0):
    image = read_image(io.BytesIO(content), 10**7)
    assert (image.damage, image.pixels.shape) == (None, expected.shape)
    assert np.abs(image.pixels - expected.astype(int)).mean() <= tolerance


def encode_tiff(samples):
    return cv2.imencode(".tiff", samples, [cv2.IMWRITE_TIFF_COMPRESSION, 8])[1].tobytes()


JPEG_FLAWS = {
    "no end marker": lambda data: data[:-2],
    "last bytes missing": lambda data: data[:-12],
    "trailer instead of end marker": lambda data: data[:-2] + b"\0\0Panorama" * 300 + data,
    "trailer after end marker": lambda data: data + bytes(5000) + b"\xff\xa7",
    "padding before end marker": lambda data: data[:-2] + bytes(5000) + data[-2:],
    "unused bytes before end marker": lambda data: data[:-2] + b"unused bytes" + data[-2:],
    "junk between segments": lambda data: data.replace(b"\xff\xdb", b"junk\xff\xdb", 1),
    "unknown JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "zeros in scan header": lambda data: data.replace(b"\3\x11\0\x3f\0", b"\3\x11\0\0\0"),
}


@pytest.mark.parametrize("flaw", JPEG_FLAWS)
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_jpeg_with_harmless_flaw_is_not_damaged(flaw, options):
    content = encode_image(PIXELS, "JPEG", quality=95, **options)
    assert_decodes_to(JPEG_FLAWS[flaw](content), images.decode_image(content), tolerance=0.5)


@pytest.mark.parametrize(
    "flaw", ["junk between segments", "unknown JFIF version", "zeros in scan header"]
)
def test_harmless_jpeg_warning_does_not_mask_damage(flaw):
    content = JPEG_FLAWS[flaw](encode_image(PIXELS, "JPEG", quality=95))
    assert read_image(io.BytesIO(content[:3000] + content[-1000:]), 10**6).damage


@pytest.mark.parametrize(
    ("image_format", "options"),
    [
        ("JPEG", {"optimize": True}),
        ("JPEG", {"progressive": True}),
        ("WEBP", {}),
        ("AVIF", {"speed": 10, "xmp": b"x" + bytes(2000)}),
        ("HEIF", {"xmp": b"x" + bytes(2000), "enc_params": {"preset": "ultrafast"}}),
        ("TIFF", {"compression": "tiff_adobe_deflate", "strip_size": 2**30}),
    ],
)
def test_legitimate_zero_run_is_not_damage(image_format, options):
    pixels = np.zeros((96, 144, 3) if "xmp" in options else (2400, 2000, 3), np.uint8)
    pixels[:96, :144] = PIXELS
    content = encode_image(pixels, image_format, **options)
    assert bytes(256) in content
    assert_decodes_to(content, images.decode_image(content))


def test_png_metadata_checksum_is_ignored():
    content = encode_image(PIXELS, dpi=(72, 72))
    assert_decodes_to(content.replace(b"pHYs\0", b"pHYs\1"), PIXELS)


@pytest.mark.parametrize("outlier", [np.nan, np.inf, 1.02, 500, -3e38])
@pytest.mark.parametrize("samples", [GRAY, PIXELS], ids=["gray", "color"])
def test_float_tiff_ignores_outlier(samples, outlier):
    samples = (samples / 255).astype(np.float32)
    samples[0, 0] = outlier
    assert_decodes_to(encode_tiff(samples), PIXELS, tolerance=0.1)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("is_color", [False, True])
def test_16_bit_tiff_is_scaled_by_bits_in_use(bits, is_color):
    expected = PIXELS // np.uint8([1, 2, 4]) if is_color else PIXELS
    samples = (expected[..., ::-1] / 255 * (2**bits - 1)).round().astype(np.uint16)
    assert_decodes_to(encode_tiff(samples if is_color else samples[..., 0]), expected, 0.5)


def test_12_bit_tiff_with_alpha_is_scaled_and_composited():
    alpha = np.full(GRAY.shape, 255, np.uint8)
    alpha[:8] = 0
    samples = (np.dstack([PIXELS, alpha]) / 255 * 4095).round().astype(np.uint16)
    assert_decodes_to(encode_tiff(samples), np.where(alpha[..., None], PIXELS, 255), 0.5)


@pytest.mark.parametrize(("low", "high"), [(0, 4), (0, 0.001), (-1, 1)])
def test_float_tiff_with_other_range_is_stretched(low, high):
    samples = (low + GRAY / GRAY.max() * (high - low)).astype(np.float32)
    assert_decodes_to(encode_tiff(samples), PIXELS * (255 / GRAY.max()), tolerance=1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_16_bit_color_tiff_is_upright(orientation):
    stored = formats.STORAGE_TRANSFORMS[orientation](PIXELS).astype(np.uint16) * 257
    content = encode_tiff(stored)
    # OpenCV cannot write the tag, so it replaces PlanarConfiguration, which has its default value.
    planar, tag = (struct.pack("<HHIH", 284, 3, 1, 1), struct.pack("<HHIH", 274, 3, 1, orientation))
    assert planar in content
    assert_decodes_to(content.replace(planar, tag), PIXELS)


def test_tiff_mask_page_is_skipped():
    mask = Image.new("1", (144, 96))
    mask.encoderinfo = {"tiffinfo": {ExifTags.Base.NewSubfileType: 4}}
    content = encode_image(PIXELS, "TIFF", save_all=True, append_images=[mask])
    black_is_zero, is_mask = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 4))
    assert black_is_zero in content
    assert_decodes_to(content.replace(black_is_zero, is_mask), PIXELS)


@pytest.mark.parametrize("declared_size", [(144, 95), (143, 96), (145, 97)])
def test_heic_with_wrong_declared_size_is_decoded(declared_size):
    content = formats.encode_heic(PIXELS)
    size = struct.pack(">II", 144, 96)
    assert size in content
    assert_decodes_to(content.replace(size, struct.pack(">II", *declared_size)), PIXELS, 1)


@pytest.mark.parametrize("matrix", [10, 14])
def test_avif_with_unusual_color_matrix_is_decoded(matrix):
    content = bytearray(encode_image(PIXELS, "AVIF", quality=100, speed=10))
    content[content.index(b"colrnclx") + 13] = matrix
    assert_decodes_to(bytes(content), PIXELS, tolerance=3)


def encode_png_with_xmp():
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", XMP.decode())
    return encode_image(PIXELS, pnginfo=info)


def encode_png_with_late_exif():
    chunk = b"eXIf" + struct.pack(">4sIHHHIHHI", b"MM\0*", 8, 1, 274, 3, 1, 6, 0, 0)
    chunk = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    return images.FORGED_PNG[:-12] + chunk + images.FORGED_PNG[-12:]


def encode_webp_with_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encode_image(PIXELS, "WEBP", lossless=True, exif=exif)


@pytest.mark.parametrize(
    "encode",
    [
        lambda: encode_image(PIXELS, "JPEG", quality=100, xmp=XMP),
        lambda: encode_image(PIXELS, "TIFF", tiffinfo={700: XMP}),
        encode_png_with_xmp,
        encode_png_with_late_exif,
        encode_webp_with_exif,
    ],
)
def test_orientation_that_browsers_ignore_is_ignored(encode):
    assert_decodes_to(encode(), PIXELS, tolerance=1)
