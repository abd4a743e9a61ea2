"""Determinant-of-Hessian extrema on a Gaussian pyramid, with a pattern of samples around each.

A batch stacks its levels vertically on one canvas, so that all are processed by the same calls.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from clonespot.models.ops.cpu import scale_space as kernels
from clonespot.models.ops.image_batch import ImageBatch, correlate_separable
from clonespot.models.ops.tensors import is_single_cpu_image, to_numpy

MIN_LEVEL_SIZE = 16
BORDER_MARGIN = 3
# There is no contrast threshold: in a smooth region the copied noise is what matches. This minimum
# only rejects the rounding errors of a constant region.
MIN_RESPONSE = 0.02
KIND_COUNT = 3
SLOT_MULTIPLE = 512  # a batch's slot count is rounded up to this, which leaves few shapes

_BASE_KERNEL, _ANTIALIAS_KERNEL, _DETECTION_KERNEL = (
    cv2.getGaussianKernel(size, sigma).ravel().tolist()
    for size, sigma in ((5, 0.7), (3, 0.5), (7, 1.0))
)
_SMOOTHING, _FIRST_DERIVATIVE, _SECOND_DERIVATIVE = (1, 2, 1), (-1, 0, 1), (1, -2, 1)
_BORDER = len(_DETECTION_KERNEL) // 2 + 1  # what detection reads around a level


class Extrema(NamedTuple):
    """N slots per image, sorted by level. `valid` marks the slots that hold an extremum."""

    valid: Tensor  # (B, N)
    level: Tensor  # (B, N)
    points: Tensor  # (B, N, 2) x and y in the level's pixels
    kind: Tensor  # (B, N) 0: dark blob, 1: bright blob, 2: saddle
    samples: Tensor  # (B, N, S) of the level


def find_extrema(
    luma: ImageBatch, level_sizes: np.ndarray, window_sizes: np.ndarray, offsets: np.ndarray
) -> Extrema:
    """Find the local maxima of |det(Hessian)|, which is zero on straight edges.

    `level_sizes` `(L, B, 2)` are heights and widths; a level under `MIN_LEVEL_SIZE` is skipped.
    `window_sizes` `(B,)` are the odd sides of the suppression windows. `offsets` `(2, S)` are the x
    and y of the sampling pattern, where S is a multiple of 16.
    """
    is_usable = level_sizes.min(2) >= MIN_LEVEL_SIZE
    if not is_usable[0].all():
        raise ValueError(f"images must be at least {MIN_LEVEL_SIZE} pixels wide and high")
    level_sizes = level_sizes[: is_usable.any(1).sum()]
    if is_single_cpu_image(luma.values):
        plane = luma.values.contiguous().numpy()[0]
        return _find_on_cpu(plane, level_sizes[:, 0], int(window_sizes[0]), offsets)
    return _find_batched(luma, level_sizes, window_sizes, offsets)


def _compute_strides(
    counts: np.ndarray | int, sizes: np.ndarray, window_sizes: np.ndarray | int
) -> np.ndarray:
    """Return the subsampling of each level: ties in graphics exceed the window's density."""
    return np.asarray(1 + counts * window_sizes**2 // (2 * sizes.prod(-1)))


def _find_on_cpu(
    luma: np.ndarray, level_sizes: np.ndarray, window_size: int, offsets: np.ndarray
) -> Extrema:
    def blur(plane: np.ndarray, kernel: list[float], border: int = 0) -> np.ndarray:
        weights = np.array(kernel[len(kernel) // 2 :], np.float32)
        return np.asarray(kernels.blur_plane(plane, weights, border))

    capacity = int((2 * level_sizes.prod(1) // window_size**2 + 1).sum()) + 1
    level, kind = np.zeros((2, capacity), np.int64)
    points = np.empty((capacity, 2), np.float32)
    samples = np.empty((capacity, offsets.shape[1]), np.float32)
    points[0], samples[0] = BORDER_MARGIN, 0  # the padding of an image without extrema
    plane, count = blur(luma, _BASE_KERNEL), 0
    for index, size in enumerate(level_sizes):
        if index:
            plane = cv2.resize(blur(plane, _ANTIALIAS_KERNEL), size[::-1].tolist())
        blurred = blur(plane, _DETECTION_KERNEL, border=1)
        response = kernels.compute_hessian_response(blurred)
        maxima = kernels.find_local_maxima(response, window_size, MIN_RESPONSE, BORDER_MARGIN)
        maxima = maxima[:: _compute_strides(len(maxima), size, window_size)]
        slots = slice(count, count := count + len(maxima))
        level[slots] = index
        kernels.interpolate_maxima(blurred, response, maxima, points[slots], kind[slots])
        kernels.sample_pattern(plane, points[slots], offsets, samples[slots])
    fields = np.arange(capacity) < count, level, points, kind, samples
    return Extrema(*(torch.from_numpy(field[None, : max(count, 1)]) for field in fields))


def _find_batched(
    luma: ImageBatch, level_sizes: np.ndarray, window_sizes: np.ndarray, offsets: np.ndarray
) -> Extrema:
    # Levels are separated by their borders, and by at least the radius of a window.
    bands = level_sizes[..., 0].max(1) + max(2 * _BORDER, window_sizes.max() // 2)
    tops = bands.cumsum() - bands
    canvas = _build_canvas(luma, level_sizes, tops, bands.sum())
    blurred = correlate_separable(canvas, _DETECTION_KERNEL, _DETECTION_KERNEL)
    xx = correlate_separable(blurred, _SMOOTHING, _SECOND_DERIVATIVE)
    xy = correlate_separable(blurred, _FIRST_DERIVATIVE, _FIRST_DERIVATIVE)
    determinant = correlate_separable(blurred, _SECOND_DERIVATIVE, _SMOOTHING)
    determinant.mul_(xx).addcmul_(xy, xy, value=-1)

    # For each image and row of the canvas: the columns of its level, and those within the margin.
    _, height, width = determinant.shape
    row_level = np.repeat(np.arange(len(bands)), bands)[:height]
    row = np.arange(height) - tops[row_level]
    is_usable = level_sizes.min(2, keepdims=True) >= MIN_LEVEL_SIZE
    level_height, level_width = (level_sizes * is_usable)[row_level].T
    is_inner_row = (row >= BORDER_MARGIN) & (row < level_height - BORDER_MARGIN)
    stops = np.array(
        [level_width * (row < level_height), level_width * is_inner_row - BORDER_MARGIN]
    )
    is_inside, is_maximum = torch.arange(width, device=xx.device) < luma.to_tensor(stops[..., None])
    response = torch.abs(determinant, out=xy).mul_(is_inside)
    is_maximum[..., :BORDER_MARGIN] = False
    is_maximum &= response >= _dilate_response(luma, response, window_sizes).clamp_(
        min=MIN_RESPONSE
    )

    counts = np.add.reduceat(to_numpy(is_maximum.sum(2)), tops, 1)
    rank, level = luma.to_tensor(_assign_slots(counts, level_sizes, window_sizes))
    valid = rank < counts.sum()
    # Padding slots take the fill value, which has neighbors on all sides.
    indices = is_maximum.flatten().nonzero_static(size=counts.sum() + 1, fill_value=width + 1)
    indices = indices.take(rank)
    before, after = response.take(
        indices[..., None] + luma.to_tensor(np.array([[[[-1, -width]]], [[[1, width]]]]))
    )
    peak = response.take(indices)[..., None]
    shift = (after - before).div_(2 * (2 * peak - before - after) + 1e-6)
    kind = torch.where(determinant.take(indices) < 0, 2, xx.take(indices) < 0)
    top = luma.to_tensor(tops).take(level)
    points = torch.stack([indices % width, indices // width % height - top], 2) + shift
    points = points.where(valid[..., None], BORDER_MARGIN)

    last = luma.to_tensor(level_sizes[..., ::-1].swapaxes(0, 1) - 1)
    last = last.gather(1, level[..., None].expand(-1, -1, 2))[:, :, None]
    grid = (points[:, :, None] + luma.to_tensor(offsets.T)).clamp_(min=0).minimum(last)
    grid[..., 1] += top[..., None]
    scale = luma.to_tensor(2 / (np.array(canvas.shape[:0:-1], np.float32) - 1))
    samples = _sample_bilinear(canvas, grid.add_(_BORDER).mul_(scale).sub_(1))
    return Extrema(valid, level, points, kind, samples)


def _build_canvas(
    luma: ImageBatch, level_sizes: np.ndarray, tops: np.ndarray, height: int
) -> Tensor:
    """Return `(B, height, W + 2 * _BORDER)`: at each of `tops`, a level with its border."""
    bordered = luma.add_border(_BORDER + len(_BASE_KERNEL) // 2, reflect=True)
    level = correlate_separable(bordered, _BASE_KERNEL, _BASE_KERNEL)
    canvas = level.new_zeros((len(luma), height, level.shape[2]))
    for index, (sizes, top) in enumerate(zip(level_sizes, tops.tolist(), strict=True)):
        if index:
            # Resampling at reflected indices gives the next level its borders.
            indices = np.arange(-_BORDER, sizes.max() + _BORDER)[:, None]
            last = sizes[:, None] - 1
            scales = (level_sizes[index - 1] / sizes)[:, None]
            sources = (last - abs(last - abs(indices)) + 0.5) * scales - 0.5
            sources += _BORDER - len(_ANTIALIAS_KERNEL) // 2
            blurred = correlate_separable(level, _ANTIALIAS_KERNEL, _ANTIALIAS_KERNEL)
            normalized = 2 * sources / (np.array(blurred.shape[1:]) - 1) - 1
            y, x = (normalized[..., ::-1] * np.eye(2)[::-1, None, None]).astype(np.float32)
            rows, columns = sizes.max(0) + 2 * _BORDER
            grid = luma.to_tensor(x[:, None, :columns]) + luma.to_tensor(y[:, :rows, None])
            level = _sample_bilinear(blurred, grid)
        canvas[:, top : top + level.shape[1], : level.shape[2]] = level
    return canvas


def _sample_bilinear(planes: Tensor, grid: Tensor) -> Tensor:
    """Sample `planes` `(B, H, W)` at `grid` `(B, h, w, 2)`, normalized to [-1, 1]."""
    return functional.grid_sample(planes[:, None], grid, "bilinear", "border", True)[:, 0]


def _dilate_response(luma: ImageBatch, response: Tensor, window_sizes: np.ndarray) -> Tensor:
    """Return the maximum of `response` `(B, H, W)`, which is >= 0, in each image's window."""
    result = response
    for size in np.unique(window_sizes).tolist():
        dilated = functional.pad(response, (size // 2,) * 4)
        for axis in (1, 2):
            covered = 1
            while covered < size:  # each pass doubles the window covered
                shift = min(covered, size - covered)
                length = dilated.shape[axis] - shift
                dilated = dilated.narrow(axis, 0, length).maximum(
                    dilated.narrow(axis, shift, length)
                )
                covered += shift
        result = dilated.where(luma.to_tensor((window_sizes == size)[:, None, None]), result)
    return result


def _assign_slots(
    counts: np.ndarray, level_sizes: np.ndarray, window_sizes: np.ndarray
) -> np.ndarray:
    """From `counts` `(B, L)`, return `(2, B, N)`: each slot's rank among all maxima, and its level.

    The rank of a padding slot is the total count.
    """
    strides = _compute_strides(counts.T, level_sizes, window_sizes).T
    kept = -(-counts // strides)
    slot_count = (kept.sum(1).max() // SLOT_MULTIPLE + 1) * SLOT_MULTIPLE
    is_filled = np.arange(slot_count) < kept.sum(1, keepdims=True)
    run = np.repeat(np.arange(kept.size), kept.ravel())
    position = np.arange(len(run)) - (kept.cumsum() - kept.ravel())[run]
    slots = np.zeros((2, *is_filled.shape), np.int64)
    slots[0] = counts.sum()
    slots[0][is_filled] = (counts.cumsum() - counts.ravel())[run] + position * strides.ravel()[run]
    slots[1][is_filled] = run % len(level_sizes)
    return slots
