"""Bicubic sampling of square patches under homographies."""

from typing import Any

import numpy as np
from numba import float32, njit

from clonespot.models.ops.cpu.simd import (
    LANES,
    compile_kernel,
    convert,
    gather,
    input_array,
    load,
    maximum,
    minimum,
    store,
)

_CUBIC_A = -0.75  # as in OpenCV and torch


@njit
def _compute_taps(coordinate: Any, size: int) -> Any:
    """Return the four indices and weights around a vector of coordinates, replicating borders."""
    shifted = minimum(maximum(coordinate, -2), size + 1) + 2  # >= 0, so truncation is the floor
    floor = convert(shifted)
    t = shifted - convert(floor)
    u = 1 - t
    outer0, outer1 = _CUBIC_A * t * u * u, _CUBIC_A * u * t * t
    inner0 = ((_CUBIC_A + 2) * t - (_CUBIC_A + 3)) * t * t + 1
    indices = (
        minimum(maximum(floor - 3, 0), size - 1),
        minimum(maximum(floor - 2, 0), size - 1),
        minimum(maximum(floor - 1, 0), size - 1),
        minimum(floor, size - 1),
    )
    return indices, (outer0, inner0, 1 - outer0 - inner0 - outer1, outer1)


@njit
def _interpolate_row(plane: np.ndarray, start: Any, columns: Any, weights: Any) -> Any:
    return (
        gather(plane, start + columns[0]) * weights[0]
        + gather(plane, start + columns[1]) * weights[1]
        + gather(plane, start + columns[2]) * weights[2]
        + gather(plane, start + columns[3]) * weights[3]
    )


@compile_kernel(
    float32[:, :, :, ::1],
    input_array(float32, 2),
    input_array(float32, 3),
    input_array(float32, 2),
    input_array(float32, 4),
    float32,
)
def warp_patches(
    plane: np.ndarray,
    centers: np.ndarray,
    offsets: np.ndarray,
    transforms: np.ndarray,
    min_depth: float,
) -> np.ndarray:
    """Sample `plane` `(H, W)` at `centers` `(T, P, 2)` plus `offsets` `(2, S)`, transformed.

    `transforms` is `(T, K, 3, 3)`, and S a multiple of `LANES`. Return `(T, K, P, S)`.
    """
    (height, width), sample_count = plane.shape, offsets.shape[1]
    shape = len(centers), transforms.shape[1], centers.shape[1]
    samples, written = np.empty((shape[0], shape[1], shape[2], sample_count), np.float32), 0
    for t, k, patch in np.ndindex(shape):
        h = transforms[t, k]
        for start in range(0, sample_count, LANES):
            x = load(offsets, start) + centers[t, patch, 0]
            y = load(offsets, sample_count + start) + centers[t, patch, 1]
            depth = maximum(x * h[2, 0] + (y * h[2, 1] + h[2, 2]), min_depth)
            warped_x = (x * h[0, 0] + (y * h[0, 1] + h[0, 2])) / depth
            warped_y = (x * h[1, 0] + (y * h[1, 1] + h[1, 2])) / depth
            columns, x_weights = _compute_taps(warped_x, width)
            rows, y_weights = _compute_taps(warped_y, height)
            total = _interpolate_row(plane, rows[0] * width, columns, x_weights) * y_weights[0]
            for tap in range(1, 4):
                row = _interpolate_row(plane, rows[tap] * width, columns, x_weights)
                total = total + row * y_weights[tap]
            store(samples, written, total)
            written += LANES
    return samples
