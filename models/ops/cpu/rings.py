"""Rings of samples: their Fourier transform, its correlation, and its invariants."""

import numpy as np
from numba import complex64, float32, int64, njit, types

from clonespot.models.ops.cpu.simd import (
    LANES,
    broadcast,
    compile_kernel,
    gather,
    input_array,
    load,
    max_lanes,
    maximum,
    sqrt,
    store,
    sum_lanes,
    trailing_zeros,
)

_OUTPUTS_PER_STEP = 4  # which share the loads of a layer's inputs
_Matrix, _Column = input_array(float32, 2), input_array(float32, 1)


@compile_kernel(types.void, _Matrix, _Column, _Matrix, int64, float32[::1], float32[:, ::1])
def transform_rings(
    rings: np.ndarray,
    weights: np.ndarray,
    basis: np.ndarray,
    size: int,
    series: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Project `rings` `(N, R * LANES)` on the first `size` columns of `basis` `(LANES, LANES)`.

    Write the normalized result to `series` `(N * R * size + LANES,)`, and the mean and the norm to
    `moments` `(2, N)`. The other columns of `basis` are zero.
    """
    ring_count = len(weights)
    centered, projected = np.empty(LANES, np.float32), np.empty((ring_count, LANES), np.float32)
    for index in range(len(rings)):
        total = energy = broadcast(0.0)
        for ring in range(ring_count):
            total = total + load(rings, (index * ring_count + ring) * LANES) * weights[ring]
        mean = sum_lanes(total)
        for ring in range(ring_count):
            samples = load(rings, (index * ring_count + ring) * LANES)
            store(centered, 0, (samples - mean) * np.sqrt(weights[ring]))
            total = broadcast(0.0)
            for angle in range(LANES):
                total = total + load(basis, angle * LANES) * centered[angle]
            store(projected, ring * LANES, total)
            energy = energy + total * total
        norm = np.sqrt(sum_lanes(energy) + np.float32(1e-6))
        moments[0, index], moments[1, index] = mean, norm
        for ring in range(ring_count):  # each store's excess is overwritten by the next
            scaled = load(projected, ring * LANES) * (np.float32(1) / norm)
            store(series, (index * ring_count + ring) * size, scaled)


@compile_kernel(
    types.void,
    input_array(complex64, 3),
    input_array(int64, 2),
    _Matrix,
    float32[:, ::1],
    int64[:, ::1],
)
def correlate_rings(
    harmonics: np.ndarray,
    pairs: np.ndarray,
    basis: np.ndarray,
    values: np.ndarray,
    angles: np.ndarray,
) -> None:
    """Write the results of `ops.rings.correlate_rings` to `values` `(3, M)` and `angles` `(2, M)`.

    `basis` is `(2 * harmonics, A)`, where A is a multiple of `LANES`, up to 64.
    """
    _, ring_count, harmonic_count = harmonics.shape
    angle_count = basis.shape[1]
    products = np.empty((2, 2 * harmonic_count), np.float32)
    correlations = np.empty(angle_count, np.float32)
    for pair in range(pairs.shape[1]):
        first, second = harmonics[pairs[0, pair]], harmonics[pairs[1, pair]]
        for harmonic in range(harmonic_count):
            direct = reflected = np.complex64(0)
            for ring in range(ring_count):
                direct += first[ring, harmonic].conjugate() * second[ring, harmonic]
                reflected += first[ring, harmonic] * second[ring, harmonic]
            products[0, 2 * harmonic], products[0, 2 * harmonic + 1] = direct.real, direct.imag
            products[1, 2 * harmonic], products[1, 2 * harmonic + 1] = (
                reflected.real,
                reflected.imag,
            )
        for chirality in range(2):
            largest = broadcast(-np.inf)
            for start in range(0, angle_count, LANES):
                total = broadcast(0.0)
                for row in range(len(basis)):
                    total = (
                        total + load(basis, row * angle_count + start) * products[chirality, row]
                    )
                store(correlations, start, total)
                largest = maximum(total, largest)
            if chirality == 0:
                values[2, pair] = correlations[0]
            peak, bits = max_lanes(largest), 0
            for start in range(0, angle_count, LANES):
                bits |= (load(correlations, start) >= peak) << start
            values[chirality, pair] = peak
            angles[chirality, pair] = trailing_zeros(bits) % angle_count


@njit
def _apply_linear(
    inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray, floor: float, outputs: np.ndarray
) -> None:
    """Write `maximum(weight @ inputs + bias, floor)` for `inputs` `(I, LANES)`."""
    for row in range(0, len(bias), _OUTPUTS_PER_STEP):
        w0, w1, w2, w3 = weight[row], weight[row + 1], weight[row + 2], weight[row + 3]
        sum0, sum1 = broadcast(bias[row]), broadcast(bias[row + 1])
        sum2, sum3 = broadcast(bias[row + 2]), broadcast(bias[row + 3])
        for column in range(len(inputs)):
            x = load(inputs, column * LANES)
            sum0, sum1 = sum0 + x * w0[column], sum1 + x * w1[column]
            sum2, sum3 = sum2 + x * w2[column], sum3 + x * w3[column]
        for step, total in enumerate((sum0, sum1, sum2, sum3)):
            store(outputs, (row + step) * LANES, maximum(total, floor))


@compile_kernel(
    float32[:, ::1],
    input_array(float32, 4),
    _Matrix,
    input_array(float32, 3),
    input_array(int64, 2),
    *[_Matrix, _Column] * 2,
)
def embed_invariants(
    harmonics: np.ndarray,
    tone: np.ndarray,
    mix: np.ndarray,
    pairs: np.ndarray,
    hidden_weight: np.ndarray,
    hidden_bias: np.ndarray,
    output_weight: np.ndarray,
    output_bias: np.ndarray,
) -> np.ndarray:
    """`ops.rings.embed_invariants` for `harmonics` `(N, R, harmonics, 2)`. A lane is a keypoint.

    Both layers' widths are multiples of `_OUTPUTS_PER_STEP`.
    """
    count, ring_count, harmonic_count, _ = harmonics.shape
    mixed_count, mix_count = mix.shape[0] * mix.shape[1], mix.shape[1]
    lanes, parts = (
        np.empty(LANES, np.int32),
        np.empty((ring_count, harmonic_count, 2, LANES), np.float32),
    )
    real, imag = (
        np.empty((mixed_count, LANES), np.float32),
        np.empty((mixed_count, LANES), np.float32),
    )
    inputs = np.empty((hidden_weight.shape[1], LANES), np.float32)
    hidden = np.empty((len(hidden_bias), LANES), np.float32)
    outputs = np.empty((len(output_bias), LANES), np.float32)
    descriptors = np.empty((count, len(output_bias)), np.float32)
    part_count = ring_count * harmonic_count * 2
    for start in range(0, count, LANES):
        for lane in range(LANES):
            lanes[lane] = min(start + lane, count - 1)
        for part in range(part_count):
            store(parts, part * LANES, 4 * gather(harmonics, load(lanes, 0) * part_count + part))
        for harmonic in range(1, harmonic_count):
            for column in range(mix_count):
                x = y = broadcast(0.0)
                for ring in range(ring_count):
                    offset = (ring * harmonic_count + harmonic) * 2 * LANES
                    weight = mix[harmonic - 1, column, ring]
                    x, y = (
                        x + load(parts, offset) * weight,
                        y + load(parts, offset + LANES) * weight,
                    )
                offset = ((harmonic - 1) * mix_count + column) * LANES
                store(real, offset, x)
                store(imag, offset, y)
                store(inputs, offset, sqrt(x * x + y * y + 1e-3))
        row = mixed_count
        for pair in range(len(pairs)):
            for column in range(mix_count):
                a = (pairs[pair, 0] * mix_count + column) * LANES
                b = (pairs[pair, 1] * mix_count + column) * LANES
                c = a + b + (mix_count - column) * LANES  # the harmonic of their sum
                x = load(real, a) * load(real, b) - load(imag, a) * load(imag, b)
                y = load(real, a) * load(imag, b) + load(imag, a) * load(real, b)
                scale = load(inputs, a) * load(inputs, b) + 0.1
                store(inputs, row * LANES, (x * load(real, c) + y * load(imag, c)) / scale)
                row += 1
        for ring in range(ring_count):
            store(inputs, (row + ring) * LANES, load(parts, ring * harmonic_count * 2 * LANES))
        for column in range(tone.shape[1]):
            values = gather(tone, load(lanes, 0) * tone.shape[1] + column)
            store(inputs, (row + ring_count + column) * LANES, values)
        _apply_linear(inputs, hidden_weight, hidden_bias, 0.0, hidden)
        _apply_linear(hidden, output_weight, output_bias, -np.inf, outputs)
        energy = broadcast(1e-24)
        for row in range(len(outputs)):
            energy = energy + load(outputs, row * LANES) * load(outputs, row * LANES)
        store(real, 0, 1 / sqrt(energy))
        for lane in range(min(LANES, count - start)):
            for row in range(len(outputs)):
                descriptors[start + lane, row] = outputs[row, lane] * real[0, lane]
    return descriptors
