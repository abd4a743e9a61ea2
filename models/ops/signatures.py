"""Locality-sensitive hashing of an image's fine texture, compiled for the CPU with Numba.

A position's signature is the sign of the band-passed luma on an 8x8 grid around it. Signs are
invariant to the relighting of a healing brush. The work is random access to hash buckets, which
stays on the host for every device.
"""

import math
from typing import Any

import cv2
import numba
import numpy as np

from clonespot.models.ops.cpu.simd import intrinsic

GRID_STRIDE = 2
MARGIN = 11  # hashed positions are at least this far inside the image
MIN_DISTANCE = 12
# A signature must differ in this many bits from itself one grid cell away in every direction.
# Edges and flat areas do not, and would match all along themselves.
MIN_SELF_DISTANCE = 12
MAX_HAMMING_DISTANCE = 13
BUCKET_NEIGHBORS = 8  # entries that follow a position in its bucket and are compared with it
CORRELATION_RADIUS = 10

_ROWS, _COLUMNS = np.divmod(np.arange(64), 8)
_BITS_BY_RADIUS = np.argsort(np.hypot(_ROWS - 3.5, _COLUMNS - 3.5), kind="stable")
# (bit, value) pairs that select positions. They lie in rows 3 and 4 of the grid and are part of
# every key, so a copy and its source select the same positions at no cost in recall.
_SELECTION = ((27, 1), (36, 0), (29, 0), (34, 1))
_NEIGHBOR_SHIFTS = np.array([1, 8, 9, 7], np.uint64)
_NEIGHBOR_MASKS = np.array(
    [0x7F7F7F7F7F7F7F7F, 0x00FFFFFFFFFFFFFF, 0x007F7F7F7F7F7F7F, 0x00FEFEFEFEFEFEFE], np.uint64
)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def compute_band_pass(luma: np.ndarray) -> np.ndarray:
    """`(H, W)` uint8 -> `(H, W)` int16, in sixteenths of a gray level."""
    taps = np.array([1, 2, 1], np.float32)
    return np.asarray(_subtract_box_mean(cv2.sepFilter2D(luma, cv2.CV_16S, taps, taps)))


def find_collisions(band: np.ndarray, selection_bits: int, key_bits: int) -> np.ndarray:
    """Return `(N, 5)` rows of x, y, dx, dy and Hamming distance for similar pairs of positions.

    One position in `2 ** selection_bits` of `band` `(H, W)` is hashed, by the `key_bits` central
    bits of its signature. The second position follows the first in raster order.
    """
    selection = _SELECTION[:selection_bits]
    signatures, positions = _compute_signatures(
        band,
        sum(1 << bit for bit, _ in selection),
        sum(value << bit for bit, value in selection),
    )
    key_mask = np.uint64(sum(1 << bit for bit in _BITS_BY_RADIUS[:key_bits].tolist()))
    bucket_bits = math.ceil(math.log2(len(signatures) + 2)) - 1
    return _match_buckets(signatures, positions, key_mask, max(bucket_bits, 1))


@numba.njit("int16[:, ::1](int16[:, ::1])", cache=True, nogil=True)
def _subtract_box_mean(plane: np.ndarray) -> np.ndarray:
    """Subtract the mean of each 7x7 box from `plane` `(H, W)`, replicating its border."""
    height, width = plane.shape
    result, padded_sums = np.empty_like(plane), np.zeros(width + 6, np.int16)
    column_sums = padded_sums[3:-3]
    for y in range(-4, 3):
        column_sums += plane[min(max(y, 0), height - 1)]
    for y in range(height):
        added, removed = plane[min(y + 3, height - 1)], plane[max(y - 4, 0)]
        for x in range(width):
            column_sums[x] += added[x] - removed[x]
        padded_sums[:3], padded_sums[-3:] = column_sums[0], column_sums[-1]
        row, output = plane[y], result[y]
        for x in range(width):
            total = np.int32(0)
            for tap in range(7):
                total = np.int32(total + padded_sums[x + tap])
            output[x] = row[x] - np.int16(np.float32(total) * np.float32(1 / 49) + np.float32(0.5))
    return result


@intrinsic
def _count_bits(typing_context: Any, value: Any) -> Any:
    return numba.int64(numba.uint64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@numba.njit(cache=True, nogil=True)
def _compute_signatures(
    band: np.ndarray, selection_mask: int, selection_value: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the signature and `y << 16 | x` of each selected position, in raster order."""
    height, width = band.shape
    reach = 7 * GRID_STRIDE // 2
    span = width - 2 * MARGIN
    row_bytes = np.zeros((16, span), np.uint8)  # a ring buffer of the grid's rows
    signs, selected = np.empty(width, np.uint8), np.empty(span, np.uint8)
    columns = np.empty(span + 1, np.int32)
    capacity = height * width // 2 ** (_count_bits(np.uint64(selection_mask)) - 1)
    signatures, positions = (
        np.empty(capacity + span, np.uint64),
        np.empty(capacity + span, np.uint32),
    )
    mask3, mask4 = np.uint8(selection_mask >> 24), np.uint8(selection_mask >> 32)
    value3, value4 = np.uint8(selection_value >> 24), np.uint8(selection_value >> 32)
    count = 0
    for bottom in range(MARGIN - reach, height - MARGIN + reach):
        values, current = band[bottom], row_bytes[bottom & 15]
        for x in range(width):
            signs[x] = values[x] > 0
        current[:] = 0
        for bit in range(8):
            shifted = signs[MARGIN - reach + GRID_STRIDE * bit :]
            for x in range(span):
                current[x] = np.uint8(current[x] + current[x]) | shifted[x]
        if bottom < MARGIN + reach or count > capacity:
            continue
        row3, row4 = (
            row_bytes[(bottom - 3 * GRID_STRIDE) & 15],
            row_bytes[(bottom - 4 * GRID_STRIDE) & 15],
        )
        for x in range(span):
            selected[x] = ((row3[x] & mask3) == value3) & ((row4[x] & mask4) == value4)
        column_count = np.uint64(0)
        for x in range(span):
            columns[column_count] = x
            column_count += selected[x]
        for index in range(column_count):
            column, signature = np.uint32(columns[index]), np.uint64(0)
            for row in range(8):
                byte = row_bytes[(bottom - row * GRID_STRIDE) & 15, column]
                signature |= np.uint64(byte) << np.uint64(8 * row)
            self_distance = 64
            for direction in range(4):
                changed = signature ^ (signature >> _NEIGHBOR_SHIFTS[direction])
                self_distance = min(
                    self_distance, _count_bits(changed & _NEIGHBOR_MASKS[direction])
                )
            signatures[count], positions[count] = (
                signature,
                (bottom - reach) << 16 | column + MARGIN,
            )
            count += self_distance >= MIN_SELF_DISTANCE
    return signatures[:count], positions[:count]


@numba.njit(cache=True, nogil=True)
def _match_buckets(
    signatures: np.ndarray, positions: np.ndarray, key_mask: np.uint64, bucket_bits: int
) -> np.ndarray:
    """Sort by key (a stable counting sort), and pair each entry with its closest successor."""
    count = len(signatures)
    buckets = ((signatures & key_mask) * _HASH_MULTIPLIER) >> np.uint64(64 - bucket_bits)
    cursors = np.zeros((1 << bucket_bits) + 1, np.uint32)
    for bucket in buckets:
        cursors[bucket + np.uint64(1)] += 1
    for index in range(1, len(cursors)):
        cursors[index] += cursors[index - 1]
    entries = np.empty((count, 2), np.uint64)
    for index in range(count):
        slot = cursors[buckets[index]]
        cursors[buckets[index]] += 1
        entries[slot, 0], entries[slot, 1] = signatures[index], positions[index]

    collisions, collision_count = np.empty((count, 5), np.int32), 0
    for index in range(count - BUCKET_NEIGHBORS):
        best = 1 << 16  # the Hamming distance in the high byte, the step in the low byte
        for step in range(1, BUCKET_NEIGHBORS + 1):
            best = min(best, _count_bits(entries[index, 0] ^ entries[index + step, 0]) << 8 | step)
        if best >> 8 <= MAX_HAMMING_DISTANCE:
            ends = np.int64(entries[index, 1]), np.int64(entries[index + (best & 255), 1])
            (y, x), (other_y, other_x) = divmod(min(ends), 65536), divmod(max(ends), 65536)
            if (other_x - x) ** 2 + (other_y - y) ** 2 >= MIN_DISTANCE**2:
                collisions[collision_count] = x, y, other_x - x, other_y - y, best >> 8
                collision_count += 1
    return collisions[:collision_count]


@numba.njit(cache=True, nogil=True)
def correlate_windows(band: np.ndarray, points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return `(N, K)` sign correlations, in -1 to 1, between windows of `band` `(H, W)`.

    The window at each of `points` `(N, 2)` is compared with those at its `offsets` `(N, K, 2)`,
    both as x and y. A window that leaves the image gives 0.
    """
    height, width = band.shape
    radius, side = CORRELATION_RADIUS, 2 * CORRELATION_RADIUS
    correlations = np.zeros(offsets.shape[:2], np.float32)
    for index in range(len(points)):
        x, y = points[index]
        for slot in range(offsets.shape[1]):
            other_x, other_y = x + offsets[index, slot, 0], y + offsets[index, slot, 1]
            if radius <= other_x <= width - radius and radius <= other_y <= height - radius:
                total = np.int32(0)
                for row in range(-radius, radius):
                    first, second = (
                        band[y + row, x - radius :],
                        band[other_y + row, other_x - radius :],
                    )
                    for column in range(side):
                        total += (first[column] > 0) == (second[column] > 0)
                correlations[index, slot] = 2 * total / side**2 - 1
    return correlations
