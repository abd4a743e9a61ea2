"""Image orientation, as Chromium applies it."""

import io
from contextlib import suppress

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffImagePlugin, TiffTags

_TAG = ExifTags.Base.Orientation
# For each EXIF orientation, OpenCV's code for the flip that follows the transpose, if any.
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation (1 to 8) that viewers apply to `image`. Call it before decoding.

    Chromium ignores XMP, a WebP's EXIF, EXIF after a PNG's pixel data, and a tag of the wrong type.
    Pillow presents an AVIF's rotation boxes as EXIF, and libheif applies a HEIC's itself.
    """
    with suppress(Exception):  # viewers ignore corrupt EXIF
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            tags = image.tag_v2
        elif image.format in ("JPEG", "MPO", "PNG", "AVIF"):
            exif = io.BytesIO(image.info["exif"].removeprefix(b"Exif\0\0"))
            tags = TiffImagePlugin.ImageFileDirectory_v2(exif.read(8))
            exif.seek(tags.next)
            tags.load(exif)
        else:
            return 1
        if tags.tagtype[_TAG] == TiffTags.SHORT and tags[_TAG] in range(1, 9):
            return tags[_TAG]
    return 1


def orient_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation > 4 else size


def orient_pixels(pixels: NDArray[np.uint8], orientation: int) -> NDArray[np.uint8]:
    """Return `pixels` upright. The input may be overwritten."""
    if orientation > 4:
        pixels = np.asarray(cv2.transpose(pixels), np.uint8)
    if orientation in _FLIP_CODES:
        cv2.flip(pixels, _FLIP_CODES[orientation], pixels)
    return pixels
