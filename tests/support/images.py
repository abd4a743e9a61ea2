"""Synthetic test images."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from tests.support.fakes import FAULT_MARKER, FAULTS

SOURCE_BOX, TARGET_BOX = [16, 8, 32, 24], [96, 64, 32, 24]


def box_to_slices(box):
    x, y, width, height = box
    return np.s_[y : y + height, x : x + width]


def make_authentic_pixels(seed=0):
    """Return gray noise in 2x2 blocks, which survives every format and has no repeated region."""
    dots = np.random.default_rng(seed).integers(0, 200, (48, 72, 1), dtype=np.uint8)
    return dots.repeat(2, axis=0).repeat(2, axis=1).repeat(3, axis=2)


def make_forged_pixels(seed=0):
    pixels = make_authentic_pixels(seed)
    pixels[box_to_slices(TARGET_BOX)] = pixels[box_to_slices(SOURCE_BOX)]
    return pixels


def make_true_mask():
    mask = np.zeros_like(make_authentic_pixels())
    mask[box_to_slices(SOURCE_BOX)], mask[box_to_slices(TARGET_BOX)] = (0, 255, 0), (255, 0, 0)
    return mask


def encode_image(source, image_format="PNG", **options):
    image = source if isinstance(source, Image.Image) else Image.fromarray(source)
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def decode_image(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def make_fault_png(fault):
    """Return a forged PNG that injects `fault` into the fake screen."""
    pixels = make_forged_pixels()
    pixels[0, 0] = (*FAULT_MARKER, FAULTS.index(fault))
    return encode_image(pixels)


def build_raw_png(width, height, bit_depth, color_type, rows):
    """Return a PNG with a header that Pillow cannot write."""

    def build_chunk(chunk_type, body):
        return (
            struct.pack(">I", len(body))
            + chunk_type
            + body
            + struct.pack(">I", zlib.crc32(chunk_type + body))
        )

    header = struct.pack(">IIBBBBB", width, height, bit_depth, color_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n"
        + build_chunk(b"IHDR", header)
        + build_chunk(b"IDAT", data)
        + build_chunk(b"IEND", b"")
    )


CLEAN_PNG, FORGED_PNG = encode_image(make_authentic_pixels()), encode_image(make_forged_pixels())
BOMB_PNG = build_raw_png(30_000, 30_000, 8, 2, [bytes(90_000)])
