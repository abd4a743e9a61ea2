"""Label masks at an image's native size, and overlays drawn from them."""

import io
from collections.abc import Sequence
from contextlib import closing

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from clonespot.media.decode import Pixels
from clonespot.results import Clone, Region

# Palette indices of a mask. Where regions overlap, the higher index takes precedence.
SOURCE, TARGET = 1, 2
LABEL_COLORS = {SOURCE: (0, 255, 0), TARGET: (255, 0, 0)}

MAX_OVERLAY_PIXELS = 16_000_000  # overlays keep an ordinary camera's full size
TINT_OPACITY = 0.2


class MaskCanvas:
    """A label mask of `size` (width, height), painted from masks of any smaller size."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._labels = np.zeros(size[::-1], np.uint8)

    def paint_region(self, mask: NDArray[np.bool_], label: int) -> Region:
        """Upscale `mask` to the canvas, paint it with `label`, and return its box and area."""
        patch, left, top = _upscale_mask(mask, self._labels.shape)
        window = self._labels[top : top + patch.shape[0], left : left + patch.shape[1]]
        np.maximum(window, patch * np.uint8(label), out=window)
        return _measure_patch(patch, left, top)

    def encode_png(self) -> bytes:
        image = Image.fromarray(self._labels)
        image.putpalette((0, 0, 0, *LABEL_COLORS[SOURCE], *LABEL_COLORS[TARGET]))
        return encode_image(image, "PNG")


def measure_region(mask: NDArray[np.bool_], size: tuple[int, int]) -> Region:
    """Return the box and area of `mask` when it is upscaled to `size` (width, height)."""
    return _measure_patch(*_upscale_mask(mask, size[::-1]))


def _measure_patch(patch: NDArray[np.uint8], left: int, top: int) -> Region:
    if not patch.any():
        return Region(box=(0, 0, 0, 0), area=0)
    x, y, width, height = cv2.boundingRect(patch)
    return Region(box=(left + x, top + y, width, height), area=cv2.countNonZero(patch))


def _upscale_mask(
    mask: NDArray[np.bool_], shape: tuple[int, ...]
) -> tuple[NDArray[np.uint8], int, int]:
    """Upscale `mask` to `shape`. Return only its bounding patch (0 or 1), and its left and top."""
    source = np.asarray(mask, bool).view(np.uint8)
    x, y, width, height = cv2.boundingRect(source)
    if mask.shape == shape:
        return source[y : y + height, x : x + width], x, y
    scale_y, scale_x = shape[0] / mask.shape[0], shape[1] / mask.shape[1]
    left, right = max(0, int((x - 1) * scale_x)), min(shape[1], int((x + width + 1) * scale_x))
    top, bottom = max(0, int((y - 1) * scale_y)), min(shape[0], int((y + height + 1) * scale_y))
    box = (left / scale_x, top / scale_y, right / scale_x, bottom / scale_y)
    # The crop's margin covers the support of the bilinear filter.
    crop_x, crop_y = max(0, x - 3), max(0, y - 3)
    crop = source[crop_y : y + height + 3, crop_x : x + width + 3]
    resized = Image.fromarray(crop * np.uint8(255)).resize(
        (right - left, bottom - top),
        Image.Resampling.BILINEAR,
        box=(
            box[0] - crop_x,
            box[1] - crop_y,
            min(box[2] - crop_x, crop.shape[1]),
            min(box[3] - crop_y, crop.shape[0]),
        ),
    )
    return np.asarray(resized) >> 7, left, top


def encode_plane_png(mask_png: bytes, label: int) -> bytes:
    """Return the `label` plane of a label mask as a black-and-white PNG."""
    # Unlike Pillow's own context manager, `closing` frees the decoded mask.
    with closing(Image.open(io.BytesIO(mask_png))) as mask:
        plane = mask.point([255 * (value == label) for value in range(256)], "L")
    return encode_image(plane, "PNG", compress_level=3)


def draw_overlay(pixels: Pixels, mask_png: bytes, clones: Sequence[Clone]) -> Pixels:
    """Return a copy of `pixels` with each region tinted, outlined and captioned."""
    height, width = pixels.shape[:2]
    with closing(Image.open(io.BytesIO(mask_png))) as mask:
        scale = width / mask.width
        labels = np.asarray(mask.resize((width, height), Image.Resampling.NEAREST))
    thickness = max(1, round((width * height) ** 0.5 / 350))
    overlay = pixels.copy()
    for label, color in LABEL_COLORS.items():
        region_mask = (labels == label).view(np.uint8)
        x, y, box_width, box_height = cv2.boundingRect(region_mask)
        if box_width:
            window = np.s_[y : y + box_height, x : x + box_width]
            blend = np.column_stack(
                [np.eye(3) * (1 - TINT_OPACITY), np.multiply(color, TINT_OPACITY)]
            )
            cv2.copyTo(cv2.transform(overlay[window], blend), region_mask[window], overlay[window])
        contours, _ = cv2.findContours(region_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(overlay, contours, -1, (0, 0, 0), thickness + 2, cv2.LINE_AA)
        cv2.drawContours(overlay, contours, -1, color, thickness, cv2.LINE_AA)

    image = Image.fromarray(overlay)
    font_size = max(11, round((width * height) ** 0.5 / 36))
    for number, clone in enumerate(clones, 1):
        suffix = f" {number}" * (len(clones) > 1) + "?" * (not clone.is_direction_confident)
        for name, region in (("source", clone.source), ("target", clone.target)):
            _draw_caption(
                image, name + suffix, region.box[0] * scale, region.box[1] * scale, font_size
            )
    if not all(clone.is_direction_confident for clone in clones):
        _draw_caption(image, "? direction uncertain: either may be the copy", 0, height, font_size)
    return np.asarray(image)


def _draw_caption(image: Image.Image, text: str, left: float, bottom: float, size: int) -> None:
    font = ImageFont.load_default(size)
    width, height = font.getlength(text) + size / 2, size * 1.4
    left, top = max(0, min(left, image.width - width)), max(0, bottom - height)
    draw = ImageDraw.Draw(image)
    draw.rectangle((left, top, left + width, top + height), fill="black")
    draw.text((left + size / 4, top + height / 2), text, "white", font, anchor="lm")


def encode_jpeg(pixels: Pixels) -> bytes:
    return encode_image(Image.fromarray(pixels), "JPEG", quality=90)


def encode_image(image: Image.Image, image_format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()
