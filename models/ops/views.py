"""Views: the crops and scales at which an image is searched.

Keypoint matching is quadratic, so it runs on views of bounded size. A photo inside a screenshot
gets a view of its own, which makes its result independent of the rest of the page.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numba
import numpy as np

from clonespot.models.ops.degradation import is_degraded
from clonespot.models.stages import Pixels

MAX_VIEW_PIXELS = 1_400_000  # a larger crop is downscaled for keypoint matching
DOWNSCALED_PIXELS = 850_000
MAX_BILINEAR_FACTOR = 1.75  # a greater downscaling is preceded by halving, which avoids aliasing
DENOISING_SCALE = 0.5
MAX_ASPECT_RATIO = 1.9  # a longer crop that is too large for one view is also tiled
TILE_OVERLAP = 0.3  # of a tile's short side
MIN_BLOCK_SIZE = 96  # drops lines of text and icons
MIN_GUTTER_WIDTH = 4
GUTTER_TOLERANCE = 1  # gray levels by which a gutter's line may differ from the previous one
MAX_BLOCK_FRACTION = 0.75  # a block that fills more of the content is covered by the content's view
MAX_CUT_DEPTH = 6


@dataclass(frozen=True)
class View:
    """A rectangle in image pixels, resized to `shape`."""

    left: int
    top: int
    width: int
    height: int
    scale: float = 1

    @property
    def is_downscaled(self) -> bool:
        return self.scale < 1

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def shape(self) -> tuple[int, int]:
        return max(1, round(self.height * self.scale)), max(1, round(self.width * self.scale))

    @property
    def image_transform(self) -> np.ndarray:
        """The transform `(3, 3)` from the view's pixel coordinates to the image's."""
        scale_y, scale_x = self.height / self.shape[0], self.width / self.shape[1]
        x, y = self.left + (scale_x - 1) / 2, self.top + (scale_y - 1) / 2
        return np.array([[scale_x, 0, x], [0, scale_y, y], [0, 0, 1]])

    def extract_pixels(self, image: Pixels) -> Pixels:
        """Return the view `(*shape, 3)` of `image` `(H, W, 3)`, without a copy if possible."""
        pixels = image[self.top : self.top + self.height, self.left : self.left + self.width]
        if not self.is_downscaled:
            return pixels
        height, width = self.shape
        # OpenCV averages several times as fast by a factor of exactly 2 as by any other.
        while len(pixels) > MAX_BILINEAR_FACTOR * height and min(pixels.shape[:2]) > 1:
            pixels = np.asarray(cv2.resize(pixels, None, None, 0.5, 0.5, cv2.INTER_AREA))
        return np.asarray(cv2.resize(pixels, (width, height)))


def plan_views(image: Pixels) -> tuple[View, list[View]]:
    """Return the content of `image` `(H, W, 3)` at full resolution, and the views for keypoints.

    The content is the image without its blank margins. Its own view comes last.
    """
    plane = image[..., 1]
    whole = View(0, 0, plane.shape[1], plane.shape[0])
    content = _trim_margins(plane, whole)
    if content.area > MAX_BLOCK_FRACTION * whole.area:
        content = whole
    blocks = list(_cut_blocks(plane, content, MAX_CUT_DEPTH))
    crops = [block for block in blocks if block.area <= MAX_BLOCK_FRACTION * content.area]
    crops += [*(tile for block in blocks for tile in _tile_view(block)), content]
    views = [_limit_size(crop) for crop in crops]
    # Averaging suppresses noise and compression artifacts, which defeat matching at full size.
    if _is_worth_denoising(plane):
        views.insert(0, replace(content, scale=DENOISING_SCALE))
    return content, views


def _is_worth_denoising(plane: np.ndarray) -> bool:
    has_usable_size = min(plane.shape) >= MIN_BLOCK_SIZE and plane.size <= MAX_VIEW_PIXELS
    return has_usable_size and is_degraded(plane)


def _limit_size(crop: View) -> View:
    if crop.area <= MAX_VIEW_PIXELS:
        return crop
    # `extract_pixels` halves the size repeatedly.
    multiple = 2 ** math.ceil(math.log2(crop.area / DOWNSCALED_PIXELS / MAX_BILINEAR_FACTOR**2) / 2)
    width, height = (max(1, size - size % multiple) for size in (crop.width, crop.height))
    return View(crop.left, crop.top, width, height, math.sqrt(DOWNSCALED_PIXELS / (width * height)))


def _tile_view(view: View) -> Iterator[View]:
    """Cover a panorama or a long page with overlapping tiles. Yield nothing for other shapes."""
    short, long = sorted((view.width, view.height))
    if view.area <= MAX_VIEW_PIXELS or long <= MAX_ASPECT_RATIO * short:
        return
    length = max(short, MAX_VIEW_PIXELS // short)
    count = math.ceil((long - length) / (length - TILE_OVERLAP * short)) + 1
    for start in (np.linspace(0, long - length, count) // 8 * 8).astype(int).tolist():
        if view.height > view.width:
            yield View(view.left, view.top + start, short, length)
        else:
            yield View(view.left + start, view.top, length, short)


def _cut_blocks(plane: np.ndarray, view: View, depth: int) -> Iterator[View]:
    """Segment a page by recursive XY-cut: split `view` at blank rows, else at blank columns."""
    if min(view.width, view.height) < MIN_BLOCK_SIZE:
        return
    rows, columns = _find_content_spans(plane, view)
    if len(rows) > 1:
        parts = [View(view.left, top, view.width, height) for top, height in rows]
    else:
        parts = [View(left, top, width, height) for top, height in rows for left, width in columns]
    if parts == [view] or not depth:
        yield view
        return
    for part in parts:
        yield from _cut_blocks(plane, part, depth - 1)


def _trim_margins(plane: np.ndarray, view: View) -> View:
    rows, columns = _find_content_spans(plane, view)
    if not rows or not columns:
        return view
    left, top = columns[0][0], rows[0][0]
    return View(left, top, sum(columns[-1]) - left, sum(rows[-1]) - top)


def _find_content_spans(plane: np.ndarray, view: View) -> list[list[tuple[int, int]]]:
    """Return the `(start, length)` of the spans between gutters, for rows and for columns."""
    crop = plane[view.top : view.top + view.height, view.left : view.left + view.width]
    spans_by_axis = []
    for lines, origin in ((crop, view.top), (crop.T, view.left)):
        # A run of repeated lines is a gutter, together with the line that it repeats.
        edges = np.flatnonzero(np.diff(_find_repeated_rows(lines), prepend=False, append=False))
        gutters = edges.reshape(-1, 2) - (1, 0)
        gutters = gutters[gutters[:, 1] - gutters[:, 0] >= MIN_GUTTER_WIDTH]
        bounds = np.concatenate([[0], gutters.ravel(), [len(lines)]]).reshape(-1, 2).tolist()
        spans_by_axis.append(
            [(origin + start, end - start) for start, end in bounds if end > start]
        )
    return spans_by_axis


@numba.njit("boolean[:](Array(uint8, 2, 'A', True))", cache=True, nogil=True)
def _find_repeated_rows(plane: np.ndarray) -> np.ndarray:
    """Return `(H,)`: whether each row of `plane` `(H, W)` equals the previous one."""
    is_repeated = np.ones(len(plane), np.bool_)
    is_repeated[0] = False
    for y in range(1, len(plane)):
        for x in range(plane.shape[1]):
            if abs(np.int32(plane[y, x]) - np.int32(plane[y - 1, x])) > GUTTER_TOLERANCE:
                is_repeated[y] = False
                break
    return is_repeated
