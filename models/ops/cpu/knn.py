"""Banded k-nearest-neighbor search in 16-bit fixed point, which has twice float32's throughput."""

import numpy as np
from numba import float32, int16, int32, int64, void

from clonespot.models.ops.cpu.simd import (
    LANES,
    broadcast,
    compile_kernel,
    convert,
    dot_pairs,
    input_array,
    load,
    maximum,
    minimum,
    store,
    sum_lanes,
)

NEIGHBOR_COUNT = 4
VECTOR_SIZE = 32
_PAIR_COUNT = VECTOR_SIZE // 2
_KEYS_PER_STEP = 4  # which share the loads of the queries
_LOWEST = -(2**31)


def search_tiles(
    vectors: np.ndarray, order: np.ndarray, tiles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Search unit `vectors` `(N, VECTOR_SIZE)` in `tiles` `(T, 4)`, whose bounds index `order`.

    Return indices into `vectors` and exact similarities, both `(NEIGHBOR_COUNT, N)`.
    """
    if vectors.shape[1] != VECTOR_SIZE:
        raise ValueError(f"vectors must have {VECTOR_SIZE} columns, not {vectors.shape[1]}")
    neighbors = np.tile(np.arange(len(vectors)), (NEIGHBOR_COUNT, 1))
    similarities = np.full(neighbors.shape, -1, np.float32)
    pairs = _quantize_vectors(vectors, order).view(np.int32)
    _search_quantized(vectors, pairs, order, tiles, neighbors, similarities)
    return neighbors, similarities


@compile_kernel(int16[:, ::1], input_array(float32, 2), input_array(int64, 1))
def _quantize_vectors(vectors: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return `vectors[order]` as int16, with zero rows at the end for reads past a tile."""
    quantized = np.zeros((len(order) + LANES, VECTOR_SIZE), np.int16)
    rounded = np.empty(VECTOR_SIZE, np.int32)
    for row, index in enumerate(order):
        for column in range(0, VECTOR_SIZE, LANES):
            # The offset makes it positive, so that truncation rounds to nearest.
            shifted = load(vectors, index * VECTOR_SIZE + column) * 32767 + 32768.5
            store(rounded, column, convert(shifted) - 32768)
        for column in range(VECTOR_SIZE):
            quantized[row, column] = rounded[column]
    return quantized


@compile_kernel(
    void,
    input_array(float32, 2),
    input_array(int32, 2),
    input_array(int64, 1),
    input_array(int64, 2),
    int64[:, ::1],
    float32[:, ::1],
)
def _search_quantized(
    vectors: np.ndarray,
    pairs: np.ndarray,
    order: np.ndarray,
    tiles: np.ndarray,
    neighbors: np.ndarray,
    similarities: np.ndarray,
) -> None:
    """Each lane is a query. A score's low bits hold the key's index, so ranking needs no branch."""
    queries = np.empty((_PAIR_COUNT, LANES), np.int32)
    best = np.empty((NEIGHBOR_COUNT + 1, LANES), np.int32)
    for tile in range(len(tiles)):
        start, stop, first, end = tiles[tile, 0], tiles[tile, 1], tiles[tile, 2], tiles[tile, 3]
        index_mask = 1
        while index_mask < end - first:
            index_mask = 2 * index_mask + 1
        for block in range(start, stop, LANES):
            for lane in range(LANES):
                for pair in range(_PAIR_COUNT):
                    queries[pair, lane] = pairs[block + lane, pair]
            # One more than NEIGHBOR_COUNT, since each query also finds itself.
            top0 = top1 = top2 = top3 = top4 = broadcast(_LOWEST)
            for key in range(first, end, _KEYS_PER_STEP):
                row = np.uint64(key)
                sum0 = sum1 = sum2 = sum3 = broadcast(0)
                for pair in range(_PAIR_COUNT):
                    query = load(queries, pair * LANES)
                    sum0 = sum0 + dot_pairs(query, pairs[row, pair])
                    sum1 = sum1 + dot_pairs(query, pairs[row + np.uint64(1), pair])
                    sum2 = sum2 + dot_pairs(query, pairs[row + np.uint64(2), pair])
                    sum3 = sum3 + dot_pairs(query, pairs[row + np.uint64(3), pair])
                for step, total in enumerate((sum0, sum1, sum2, sum3)):
                    if key + step < end:
                        score = (total | index_mask) - (key + step - first)
                        top0, score = maximum(top0, score), minimum(top0, score)
                        top1, score = maximum(top1, score), minimum(top1, score)
                        top2, score = maximum(top2, score), minimum(top2, score)
                        top3, score = maximum(top3, score), minimum(top3, score)
                        top4 = maximum(top4, score)
            for rank, top in enumerate((top0, top1, top2, top3, top4)):
                store(best, rank * LANES, top)
            for lane in range(min(LANES, stop - block)):
                index, count = order[block + lane], 0
                for rank in range(NEIGHBOR_COUNT + 1):
                    neighbor = order[first + index_mask - (best[rank, lane] & index_mask)]
                    if neighbor != index and count < NEIGHBOR_COUNT:
                        neighbors[count, index] = neighbor
                        a, b = index * VECTOR_SIZE, neighbor * VECTOR_SIZE
                        low = load(vectors, a) * load(vectors, b)
                        high = load(vectors, a + LANES) * load(vectors, b + LANES)
                        similarities[count, index] = sum_lanes(low + high)
                        count += 1
