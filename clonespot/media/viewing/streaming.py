"""Decode part of a large JPEG, PNG or TIFF row by row, without holding the whole image."""

from collections.abc import Callable
from typing import IO, Any

import numpy as np
import pyvips
from PIL import Image

from clonespot.media import probe
from clonespot.media.decode import Pixels
from clonespot.media.errors import translate_decode_errors
from clonespot.media.orientation import read_orientation

type Box = tuple[int, int, int, int]
"""x, y, width, height."""

_LOADERS = {"JPEG": "jpegload", "MPO": "jpegload", "PNG": "pngload", "TIFF": "tiffload"}
_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
_TIFF_COMPRESSIONS = ("raw", "packbits", "tiff_lzw", "tiff_adobe_deflate", "jpeg", "group4")
_TIFF_BITS_PER_SAMPLE = 258
# By EXIF orientation: whether to transpose, and then whether to flip along x and along y.
_ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class StreamedImage:
    """A page of an open image file. Use `StreamedImage.open`."""

    def __init__(self, file: IO[bytes], header: Image.Image) -> None:
        self._file = file
        self._loader = _LOADERS[str(header.format)]
        self._page = header.tell()
        self._orientation = _ORIENTATIONS[read_orientation(header)]

    @classmethod
    def open(cls, file: IO[bytes], page_index: int) -> "StreamedImage | None":
        """Return None unless libvips decodes the page to the same pixels as `decode_image`."""
        header = probe.open_image(file)
        if header.format == "TIFF":
            header.seek(probe.list_pages(header)[page_index])
            bit_depth = max(getattr(header, "tag_v2", {}).get(_TIFF_BITS_PER_SAMPLE, (1,)))
            if bit_depth > 8 or header.info.get("compression") not in _TIFF_COMPRESSIONS:
                return None
        is_supported = header.format in _LOADERS and header.mode in _MODES
        return cls(file, header) if is_supported else None

    def read_box(self, box: Box, reduction: int) -> Pixels:
        """Return `box` of the upright image after averaging squares of side `reduction`.

        `box` is in reduced pixels, and `reduction` is a power of two. The last row and column
        of the image are replicated to fill incomplete squares.
        """
        transposes, flips_x, flips_y = self._orientation
        read_errors: list[OSError] = []
        with translate_decode_errors():
            image = self._load(read_errors)
            size = (image.height, image.width) if transposes else (image.width, image.height)
            x, y, width, height = (value * reduction for value in box)
            x = size[0] - x - width if flips_x else x
            y = size[1] - y - height if flips_y else y
            if transposes:
                x, y, width, height = y, x, height, width
            image = image.embed(-x, -y, width, height, extend="copy").colourspace("srgb")
            if image.hasalpha():
                image = image.flatten(background=255)
            pixels = image.shrink(reduction, reduction).numpy()
        if read_errors:
            raise read_errors[0]
        if transposes:
            pixels = pixels.swapaxes(0, 1)
        return np.ascontiguousarray(pixels[:: -1 if flips_y else 1, :: -1 if flips_x else 1])

    def _load(self, read_errors: list[OSError]) -> Any:
        def capture_errors(operation: Callable[..., Any], failure: object) -> Callable[..., Any]:
            # An exception cannot propagate through libvips, which would see a truncated file.
            def call(*arguments: int) -> Any:
                try:
                    return operation(*arguments)
                except OSError as error:
                    read_errors.append(error)
                    return failure

            return call

        self._file.seek(0)
        self._source = pyvips.SourceCustom()  # referenced for as long as libvips may call it
        self._source.on_read(capture_errors(self._file.read, b""))
        self._source.on_seek(capture_errors(self._file.seek, -1))
        options = {"page": self._page} if self._loader == "tiffload" else {}
        load = getattr(pyvips.Image, f"{self._loader}_source")
        return load(self._source, access="sequential", unlimited=True, **options)
