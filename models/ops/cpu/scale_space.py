"""Filtering, non-maximum suppression and sampling on one pyramid level, at least `LANES` wide."""

import numpy as np
from numba import float32, int32, int64, njit, types, uint8

from clonespot.models.ops.cpu.simd import (
    LANES,
    compile_kernel,
    convert,
    gather_pairs,
    input_array,
    load,
    maximum,
    minimum,
    store,
    trailing_zeros,
)

_MAX_RADIUS = 3
_Plane = input_array(float32, 2)


@njit(inline="always")
def _reflect_index(index: int, size: int) -> int:
    return size - 1 - abs(size - 1 - abs(index))


@compile_kernel(float32[::1], input_array(uint8, 1), float32, float32, float32)
def convert_to_luma(rgb: np.ndarray, red: float, green: float, blue: float) -> np.ndarray:
    """Return the weighted sums `(N,)` of interleaved `rgb` `(3 * N,)`."""
    luma = np.empty(len(rgb) // 3, np.float32)
    for index in range(len(luma)):
        luma[index] = (
            red * np.float32(rgb[3 * index])
            + green * np.float32(rgb[3 * index + 1])
            + blue * np.float32(rgb[3 * index + 2])
        )
    return luma


@compile_kernel(float32[:, ::1], _Plane, input_array(float32, 1), int64)
def blur_plane(plane: np.ndarray, weights: np.ndarray, border: int) -> np.ndarray:
    """Filter `plane` `(H, W)` symmetrically with up to 4 `weights`, center first.

    Borders reflect. The result has `border` reflected columns on each side.
    """
    height, width = plane.shape
    stride = width + 2 * border
    result = np.empty((height, stride), np.float32)
    row = np.empty(width + 2 * _MAX_RADIUS, np.float32)
    for y in range(height):
        for start in range(0, width, LANES):
            x = min(start, width - LANES)
            total = load(plane, y * width + x) * weights[0]
            for tap in range(1, _MAX_RADIUS + 1):
                if tap < len(weights):  # constant bounds let the loop be unrolled
                    above = load(plane, _reflect_index(y - tap, height) * width + x)
                    below = load(plane, _reflect_index(y + tap, height) * width + x)
                    total = total + (above + below) * weights[tap]
            store(row, _MAX_RADIUS + x, total)
        for tap in range(1, _MAX_RADIUS + 1):
            row[_MAX_RADIUS - tap] = row[_MAX_RADIUS + tap]
            row[_MAX_RADIUS + width - 1 + tap] = row[_MAX_RADIUS + width - 1 - tap]
        for start in range(0, width, LANES):
            x = min(start, width - LANES)
            center = _MAX_RADIUS + x
            total = load(row, center) * weights[0]
            for tap in range(1, _MAX_RADIUS + 1):
                if tap < len(weights):
                    left, right = load(row, center - tap), load(row, center + tap)
                    total = total + (left + right) * weights[tap]
            store(result, y * stride + border + x, total)
        for tap in range(1, border + 1):
            result[y, border - tap] = result[y, border + tap]
            result[y, border + width - 1 + tap] = result[y, border + width - 1 - tap]
    return result


@compile_kernel(float32[:, ::1], _Plane)
def compute_hessian_response(blurred: np.ndarray) -> np.ndarray:
    """Return |det(Hessian)| `(H, W)` of `blurred` `(H, W + 2)`, by 3x3 Sobel filters."""
    height, stride = blurred.shape
    width = stride - 2
    response = np.empty((height, width), np.float32)
    for y in range(height):
        above, below = (
            _reflect_index(y - 1, height) * stride,
            _reflect_index(y + 1, height) * stride,
        )
        for start in range(0, width, LANES):
            x = min(start, width - LANES)
            a, b, c = above + x, y * stride + x, below + x
            a0, a1, a2 = load(blurred, a), load(blurred, a + 1), load(blurred, a + 2)
            b0, b1, b2 = load(blurred, b), load(blurred, b + 1), load(blurred, b + 2)
            c0, c1, c2 = load(blurred, c), load(blurred, c + 1), load(blurred, c + 2)
            # The two second derivatives share their diagonal taps.
            diagonal = (a0 + a2) + (c0 + c2) - 4 * b1
            axial = 2 * ((b0 + b2) - (a1 + c1))
            xy = (c2 - c0) - (a2 - a0)
            determinant = (diagonal + axial) * (diagonal - axial) - xy * xy
            store(response, y * width + x, maximum(determinant, 0 - determinant))
    return response


@compile_kernel(int32[::1], _Plane, int64, float32, int64)
def find_local_maxima(
    response: np.ndarray, window_size: int, min_value: float, margin: int
) -> np.ndarray:
    """Return the flat indices of the window maxima of `response` `(H, W)`, which is >= 0.

    They reach `min_value` and lie at least `margin` inside.
    """
    height, width = response.shape
    radius = window_size // 2
    indices, count = np.empty(height * width, np.int32), 0
    column_maxima = np.zeros(width + 2 * radius, np.float32)
    for y in range(margin, height - margin):
        for start in range(0, width, LANES):
            x = min(start, width - LANES)
            largest = maximum(load(response, y * width + x), min_value)
            for distance in range(1, radius + 1):
                above = load(response, max(y - distance, 0) * width + x)
                below = load(response, min(y + distance, height - 1) * width + x)
                largest = maximum(largest, maximum(above, below))
            store(column_maxima, radius + x, largest)
        for start in range(0, width, LANES):
            x = min(start, width - LANES)
            largest = load(column_maxima, radius + x)
            for distance in range(1, radius + 1):
                left = load(column_maxima, radius + x - distance)
                largest = maximum(
                    largest, maximum(left, load(column_maxima, radius + x + distance))
                )
            bits = load(response, y * width + x) >= largest
            while bits:
                column = x + trailing_zeros(bits)
                bits &= bits - 1
                if max(start, margin) <= column < width - margin:
                    indices[count] = y * width + column
                    count += 1
    return indices[:count]


@compile_kernel(types.void, _Plane, _Plane, int32[:], float32[:, ::1], int64[::1])
def interpolate_maxima(
    blurred: np.ndarray,
    response: np.ndarray,
    indices: np.ndarray,
    points: np.ndarray,
    kinds: np.ndarray,
) -> None:
    """Write the subpixel x and y of `indices` `(N,)` to `points` `(N, 2)`, and their `kinds`."""
    for slot, index in enumerate(indices):
        y, x = divmod(index, response.shape[1])
        peak = 2 * response[y, x]
        left, right = response[y, x - 1], response[y, x + 1]
        above, below = response[y - 1, x], response[y + 1, x]
        points[slot, 0] = x + (right - left) / (2 * (peak - left - right) + 1e-6)
        points[slot, 1] = y + (below - above) / (2 * (peak - above - below) + 1e-6)
        a0, a1, a2 = blurred[y - 1, x], blurred[y - 1, x + 1], blurred[y - 1, x + 2]
        b0, b1, b2 = blurred[y, x], blurred[y, x + 1], blurred[y, x + 2]
        c0, c1, c2 = blurred[y + 1, x], blurred[y + 1, x + 1], blurred[y + 1, x + 2]
        diagonal, axial = a0 + a2 + c0 + c2 - 4 * b1, 2 * (b0 + b2 - a1 - c1)
        xx, yy, xy = diagonal + axial, diagonal - axial, c2 - c0 - a2 + a0
        kinds[slot] = 2 if xx * yy < xy * xy else int(xx < 0)


@compile_kernel(types.void, _Plane, _Plane, _Plane, float32[:, ::1])
def sample_pattern(
    plane: np.ndarray, points: np.ndarray, offsets: np.ndarray, samples: np.ndarray
) -> None:
    """Write bilinear `samples` `(N, S)` at `points` `(N, 2)` plus `offsets` `(2, S)`.

    S is a multiple of `LANES`. The border is replicated.
    """
    (height, width), sample_count = plane.shape, offsets.shape[1]
    for slot in range(len(points)):
        for start in range(0, sample_count, LANES):
            x = load(offsets, start) + points[slot, 0]
            y = load(offsets, sample_count + start) + points[slot, 1]
            x, y = minimum(maximum(x, 0), width - 1), minimum(maximum(y, 0), height - 1)
            column, row = minimum(convert(x), width - 2), minimum(convert(y), height - 2)
            x, y, index = x - convert(column), y - convert(row), row * width + column
            top_left, top_right = gather_pairs(plane, index)
            bottom_left, bottom_right = gather_pairs(plane, index + width)
            top = top_left + x * (top_right - top_left)
            bottom = bottom_left + x * (bottom_right - bottom_left)
            store(samples, slot * sample_count + start, top + y * (bottom - top))


@compile_kernel(float32[:, ::1], input_array(uint8, 1), input_array(int64, 1), int64, int64)
def sum_boxes(rgb: np.ndarray, corners: np.ndarray, width: int, size: int) -> np.ndarray:
    """Return the sums `(N, 3)` of interleaved `rgb` in squares from the pixel indices `corners`."""
    sums = np.empty((len(corners), 3), np.float32)
    for slot, corner in enumerate(corners):
        red = green = blue = 0
        for row in range(size):
            for column in range(size):
                index = np.uint64(3 * (corner + row * width + column))
                red += rgb[index]
                green += rgb[index + np.uint64(1)]
                blue += rgb[index + np.uint64(2)]
        sums[slot, 0], sums[slot, 1], sums[slot, 2] = red, green, blue
    return sums
