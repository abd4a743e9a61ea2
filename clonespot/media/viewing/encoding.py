"""Encoding of pixels that are shown as evidence."""

import pyvips
from PIL import Image

from clonespot.media.decode import Pixels
from clonespot.media.masks import encode_image


def encode_at_reduction(pixels: Pixels, reduction: int) -> tuple[bytes, str]:
    """Return RGB or gray `pixels` and their media type: lossless at native scale, else JPEG."""
    if reduction > 1:
        return encode_image(
            Image.fromarray(pixels), "JPEG", quality=95, subsampling=0
        ), "image/jpeg"
    # A fixed row filter about halves the time of an adaptive one.
    png = pyvips.Image.new_from_array(pixels).pngsave_buffer(compression=1, filter="up")
    return bytes(png), "image/png"
