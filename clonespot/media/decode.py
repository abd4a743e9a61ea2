"""Decode a still image as a viewer displays it: upright RGB, composited on white."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from clonespot.media import depth, integrity
from clonespot.media.errors import MediaError, make_damaged_error, translate_decode_errors
from clonespot.media.formats import heif, jpeg, tiff
from clonespot.media.orientation import orient_pixels, orient_size, read_orientation
from clonespot.media.probe import open_image, open_still, read_contents

type Pixels = NDArray[np.uint8]

# Images are converted in bands, so that only the decoder holds a second full-size copy.
BAND_PIXELS = 4_200_000
MAX_DECODED_SIDE = 32_000  # OpenCV cannot warp an image with a side over 32,767
# Lost content is replaced by this gray, because a decoder's garbage can look like a clone.
LOST_CONTENT_LEVEL = 128

# A fragment of the decoder's error message, and the function that repairs its cause.
_HEADER_REPAIRS = {
    "does not have the size signaled": heif.correct_declared_size,
    "Conversion from YUV failed": heif.reset_color_matrix,
}


@dataclass(frozen=True)
class DecodedImage:
    pixels: Pixels
    """RGB, (height, width, 3), possibly downscaled."""
    native_size: tuple[int, int]
    """Width and height of the upright image before downscaling."""
    damage: str | None = None
    """An error message, if part of the content is lost. `pixels` then holds the remainder."""

    @property
    def scale(self) -> float:
        return self.pixels.shape[1] / self.native_size[0]


def read_pixels(path: Path, max_pixels: int) -> Pixels:
    """Decode the still image at `path`. Raises `MediaError` if any of its content is lost."""
    with path.open("rb") as file:
        image = read_image(file, max_pixels)
    if image.damage:
        raise MediaError("damaged_file", image.damage)
    return image.pixels


def read_image(file: IO[bytes], max_pixels: int) -> DecodedImage:
    return decode_image(open_still(file), read_contents(file), max_pixels)


def decode_image(image: Image.Image, data: bytes, max_pixels: int) -> DecodedImage:
    """Decode the current page of `image`, opened from `data`, and downscale it to `max_pixels`."""
    with translate_decode_errors():
        orientation, detail = read_orientation(image), None
        if image.format in ("JPEG", "MPO"):
            size = image.size
            pixels, detail = _decode_jpeg(image, data, fit_size(size, max_pixels))
        elif isinstance(image, tiff.TiffFile) and image.needs_full_depth_decoder:
            integrity.find_lost_box(image, data)
            samples = tiff.decode_full_depth(image, data)
            size, orientation = (samples.shape[1], samples.shape[0]), 1
            pixels = _convert_samples(samples, fit_size(size, max_pixels))
        else:
            image, data = _load_image(image, data)
            if lost_box := integrity.find_lost_box(image, data):
                image, detail = image.convert("RGB"), integrity.ZERO_FILL_DETAIL
                image.paste((LOST_CONTENT_LEVEL,) * 3, lost_box)
            if image.format == "TIFF":  # Pillow orients a TIFF while loading it
                orientation = 1
            size = image.size
            pixels = _convert_image(image, fit_size(size, max_pixels))
    damage = make_damaged_error(detail).message if detail else None
    return DecodedImage(orient_pixels(pixels, orientation), orient_size(size, orientation), damage)


def decode_animation_frame(image: Image.Image, orientation: int, max_pixels: int) -> DecodedImage:
    """Decode the current frame of `image`, and downscale it to `max_pixels`."""
    with translate_decode_errors():
        image.load()
        pixels = _convert_image(image, fit_size(image.size, max_pixels))
    return DecodedImage(orient_pixels(pixels, orientation), orient_size(image.size, orientation))


def fit_size(size: tuple[int, int], max_pixels: int) -> tuple[int, int]:
    """Return `size`, scaled down if necessary to `max_pixels` and `MAX_DECODED_SIDE`."""
    factor = min(math.sqrt(max_pixels / (size[0] * size[1])), MAX_DECODED_SIDE / max(size))
    if factor >= 1:
        return size
    width, height = (min(max(1, int(side * factor)), max_pixels) for side in size)
    return width, height


def _decode_jpeg(
    image: Image.Image, data: bytes, size: tuple[int, int]
) -> tuple[Pixels, str | None]:
    if not jpeg.has_standard_subsampling(data):
        if jpeg.has_zero_run(data):
            raise make_damaged_error(integrity.ZERO_FILL_DETAIL)
        image.draft(None, size)
        return _convert_image(image, size), None
    if image.mode != "CMYK":
        pixels, detail = jpeg.decode_jpeg(data, "rgb", size)
        return _downscale_pixels(pixels, size), detail
    inks, detail = jpeg.decode_jpeg(data, "cmyk", size)
    np.invert(inks, out=inks)  # Adobe's convention
    return _convert_image(
        Image.frombuffer("CMYK", inks.shape[1::-1], inks, "raw", "CMYK", 0, 1), size
    ), detail


def _load_image(image: Image.Image, data: bytes) -> tuple[Image.Image, bytes]:
    """Load `image`. If its header needs a repair, return the repaired image and data instead."""
    try:
        image.load()
    except (ValueError, RuntimeError) as error:
        repair = next((fix for text, fix in _HEADER_REPAIRS.items() if text in str(error)), None)
        if not repair:
            raise
        data = repair(data)
        image = open_image(io.BytesIO(data))
        image.load()
    return image, data


def _convert_image(image: Image.Image, size: tuple[int, int]) -> Pixels:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):  # Pillow would clip these
        return _convert_samples(np.asarray(image), size, image.info.get("transparency"))

    def convert_band(top: int, bottom: int) -> Pixels:
        is_whole = bottom - top == image.height
        return _composite_on_white(image if is_whole else image.crop((0, top, image.width, bottom)))

    return _assemble_bands(convert_band, image.size, size)


def _convert_samples(
    samples: NDArray[np.number], size: tuple[int, int], transparent_value: int | None = None
) -> Pixels:
    """Convert gray, RGB or RGBA `samples` of any numeric type."""
    has_alpha = samples.shape[2:] == (4,)
    value_range = depth.find_value_range(samples[..., :3] if has_alpha else samples)
    opaque = depth.find_value_range(samples[..., 3])[1] if has_alpha else 0

    def convert_band(top: int, bottom: int) -> Pixels:
        band = samples[top:bottom]
        converted = depth.convert_to_8_bits(band, *value_range)
        if has_alpha:
            converted[..., 3] = depth.convert_to_8_bits(band[..., 3], 0, opaque)
        if transparent_value is not None:
            converted[band == transparent_value] = 255
        return _composite_on_white(Image.fromarray(converted))

    return _assemble_bands(convert_band, (samples.shape[1], samples.shape[0]), size)


def _assemble_bands(
    convert_band: Callable[[int, int], Pixels], source_size: tuple[int, int], size: tuple[int, int]
) -> Pixels:
    """Join `convert_band(top, bottom)` over all rows of the source, and downscale to `size`."""
    width, height = source_size
    band_rows = max(1, BAND_PIXELS // width)
    if band_rows >= height:
        return np.require(_downscale_pixels(convert_band(0, height), size), requirements="W")
    pixels = np.empty((height, size[0], 3), np.uint8)
    for top in range(0, height, band_rows):
        bottom = min(top + band_rows, height)
        pixels[top:bottom] = _downscale_pixels(convert_band(top, bottom), (size[0], bottom - top))
    return _downscale_pixels(pixels, size)


def _downscale_pixels(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    if pixels.shape[1::-1] == size:
        return pixels
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)


def _composite_on_white(image: Image.Image) -> Pixels:
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
