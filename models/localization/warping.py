"""The input of both branches: a window of the image, with its counterpart warped onto it."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from clonespot.models.ops.crop_features import COMPARABLE_FLAG, INTEGER_SHIFT_FLAG
from clonespot.models.ops.geometry import (
    compute_area_ratio,
    is_inside,
    project_points,
    sample_plane,
)
from clonespot.models.stages import Pixels

STRIDE = 8  # windows align to this grid: the networks' coarsest cell, and the JPEG block size
MIN_DISPLACEMENT = 6.0  # near a reflection's axis or a rotation's center, pixels match themselves


@dataclass(frozen=True)
class Window:
    """A rectangle in image pixels. It may extend past the right and bottom edges."""

    left: int
    top: int
    width: int
    height: int

    @classmethod
    def from_points(cls, points: np.ndarray, margin: float, shape: tuple[int, ...]) -> "Window":
        """Bound `points` `(N,)` with `margin`, clip to `shape` `(H, W)`, and align to `STRIDE`."""
        spans = []
        for values, size in ((points.real, shape[1]), (points.imag, shape[0])):
            start = int(np.clip(values.min() - margin, 0, size - 1)) // STRIDE * STRIDE
            stop = np.clip(values.max() + margin, start + 1, size)
            spans.append((start, int(np.ceil((stop - start) / STRIDE)) * STRIDE))
        (left, width), (top, height) = spans
        return cls(left, top, width, height)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def area(self) -> int:
        return self.height * self.width

    def limit_size(self, max_size: int, center: complex) -> "Window":
        """Return the part with sides of at most `max_size` that is nearest to `center`."""
        size = np.minimum([self.width, self.height], max_size)
        offset = (center.real - self.left, center.imag - self.top) - size / 2
        offset = offset.clip(0, (self.width, self.height) - size).astype(int) // STRIDE * STRIDE
        return Window(*(offset + (self.left, self.top)).tolist(), *size.tolist())

    def get_positions(self) -> np.ndarray:
        """Return the complex image coordinates `(height, width)` of the window's pixels."""
        x = np.arange(self.left, self.left + self.width, dtype=np.float32)
        y = np.arange(self.top, self.top + self.height, dtype=np.float32)
        return x + np.complex64(1j) * y[:, None]

    def contains(self, other: "Window") -> bool:
        return (
            0 <= other.left - self.left <= self.width - other.width
            and 0 <= other.top - self.top <= self.height - other.height
        )


class CropRequest(NamedTuple):
    pixels: Pixels  # (H, W, 3)
    transform: np.ndarray  # (3, 3), from `window` to its counterpart
    is_integer_shift: bool
    window: Window

    def downscale_image(self, factor: int) -> "CropRequest":
        """Return the request in an image that is smaller by `factor`, a divisor of `STRIDE`."""
        if factor == 1:
            return self
        pixels = cv2.resize(self.pixels, None, None, 1 / factor, 1 / factor, cv2.INTER_AREA)
        offset = (factor - 1) / 2
        to_full = np.array([[factor, 0, offset], [0, factor, offset], [0, 0, 1]])
        height, width = (-(-size // (factor * STRIDE)) * STRIDE for size in self.window.shape)
        window = Window(self.window.left // factor, self.window.top // factor, width, height)
        transform = np.linalg.inv(to_full) @ self.transform @ to_full
        return CropRequest(np.asarray(pixels), transform, False, window)


def warp_crop_pair(request: CropRequest) -> np.ndarray:
    """Return uint8 `(h, w, CROP_CHANNEL_COUNT)`: the window, its warped counterpart and flags."""
    pixels, transform, is_integer_shift, window = request
    positions = window.get_positions()
    warped_positions = project_points(transform, positions)
    is_comparable = is_inside(warped_positions, pixels.shape, -0.5)
    is_comparable &= is_inside(positions, pixels.shape)
    is_comparable &= abs(warped_positions - positions) >= MIN_DISPLACEMENT
    flags = is_comparable * np.uint8(COMPARABLE_FLAG + INTEGER_SHIFT_FLAG * is_integer_shift)

    antialiased = pixels
    center = positions[window.height // 2, window.width // 2]
    area_ratio = min(compute_area_ratio(transform, center.astype(complex)), 9)
    if area_ratio > 1.3:  # the warp downscales the counterpart
        antialiased = np.asarray(cv2.GaussianBlur(pixels, (5, 5), 0.35 * np.sqrt(area_ratio - 1)))
    interpolation = cv2.INTER_NEAREST if is_integer_shift else cv2.INTER_CUBIC
    reference = sample_plane(pixels, positions, cv2.INTER_NEAREST)
    return np.dstack([reference, sample_plane(antialiased, warped_positions, interpolation), flags])
