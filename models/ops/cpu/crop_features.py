"""The features of one crop pair, with lookup tables for the logarithms. A row is a pixel."""

from typing import Any

import cv2
import numpy as np
from numba import float32, int16, njit, types, uint8

from clonespot.models.ops.cpu.simd import compile_kernel, input_array

_DETAIL_SCALE = 27  # the high-pass of a sum of three channels is an integer at this scale
_MAX_INDEX = 2**14  # the tables hold the signed logarithms of -_MAX_INDEX to _MAX_INDEX
_INTEGERS = np.arange(-_MAX_INDEX, _MAX_INDEX, dtype=np.float32)
_COLOR_TABLE, _DETAIL_TABLE = (
    np.sign(_INTEGERS) * np.log1p(abs(_INTEGERS) * scale) / 2 for scale in (1, 2 / _DETAIL_SCALE)
)


def write_crop_features(crop_pair: np.ndarray, features: np.ndarray) -> None:
    """Write the `features` `(H, W, 13)` of `crop_pair` `(H, W, C)`, as `ops.crop_features` does."""
    height, width, channel_count = crop_pair.shape
    pixels = crop_pair.reshape(-1, channel_count)
    details = [
        9 * plane - cv2.boxFilter(plane, -1, (3, 3), None, (-1, -1), False, cv2.BORDER_REPLICATE)
        for plane in _sum_colors(pixels).reshape(2, height, width)
    ]
    detail, warped = (plane * np.float32(1 / _DETAIL_SCALE) for plane in details)
    weights = np.full(5, 0.2, np.float32)
    energy, warped_energy, shared = (
        cv2.sepFilter2D(product, -1, weights, weights, None, (-1, -1), 0.01, cv2.BORDER_REPLICATE)
        for product in (detail * detail, warped * warped, detail * warped)
    )
    total_energy = energy + warped_energy
    log_unshared = np.log((np.maximum(total_energy - 2 * shared, 0) + 0.02) / total_energy)
    correlation = (shared - 0.01) / np.sqrt(energy * warped_energy)
    planes = (plane.ravel() for plane in (*details, log_unshared, correlation))
    _interleave_channels(
        pixels, *planes, _COLOR_TABLE, _DETAIL_TABLE, features.reshape(len(pixels), -1)
    )


@compile_kernel(int16[:, ::1], input_array(uint8, 2))
def _sum_colors(pixels: np.ndarray) -> np.ndarray:
    sums = np.empty((2, len(pixels)), np.int16)
    for row in range(len(pixels)):
        sums[0, row] = pixels[row, 0] + pixels[row, 1] + pixels[row, 2]
        sums[1, row] = pixels[row, 3] + pixels[row, 4] + pixels[row, 5]
    return sums


@njit(inline="always")
def _look_up(table: np.ndarray, value: Any) -> Any:
    return table[np.uint32(value + _MAX_INDEX)]


@compile_kernel(
    types.void,
    input_array(uint8, 2),
    *[input_array(int16, 1)] * 2,
    *[input_array(float32, 1)] * 4,
    float32[:, ::1],
)
def _interleave_channels(
    pixels: np.ndarray,
    detail: np.ndarray,
    warped_detail: np.ndarray,
    log_unshared: np.ndarray,
    correlation: np.ndarray,
    color_table: np.ndarray,
    detail_table: np.ndarray,
    features: np.ndarray,
) -> None:
    for row in range(len(pixels)):
        is_comparable = np.float32(pixels[row, 6] >= 1)
        for color in range(3):
            difference = np.int32(pixels[row, color]) - np.int32(pixels[row, 3 + color])
            features[row, color] = np.float32(np.int32(pixels[row, color]) - 128) / np.float32(64)
            features[row, 3 + color] = _look_up(color_table, difference) * is_comparable
        features[row, 6] = _look_up(detail_table, detail[row])
        features[row, 7] = _look_up(detail_table, warped_detail[row])
        features[row, 8] = _look_up(detail_table, detail[row] - warped_detail[row]) * is_comparable
        features[row, 9] = log_unshared[row] * is_comparable * np.float32(0.5)
        features[row, 10] = correlation[row] * is_comparable
        features[row, 11], features[row, 12] = is_comparable, pixels[row, 6] >= 2
