"""Concentric rings of samples: their Fourier series, its correlation, and its invariants."""

import numpy as np
import torch
from torch import Tensor, nn

from clonespot.models.ops.cpu import rings as kernels
from clonespot.models.ops.cpu.simd import LANES
from clonespot.models.ops.tensors import select_rows, to_device, to_numpy

ANGLE_COUNT = LANES  # the CPU kernel holds a ring in one vector
HARMONIC_COUNT = 7
HARMONIC_PAIRS = ((0, 0), (0, 1), (1, 1))  # of the bispectrum, counted from the first harmonic

_FOURIER_BASIS = (
    (
        np.exp(
            -2j * np.pi * np.outer(np.arange(ANGLE_COUNT), np.arange(HARMONIC_COUNT)) / ANGLE_COUNT
        )
        * np.sqrt(np.where(np.arange(HARMONIC_COUNT), 2, 1) / ANGLE_COUNT)
    )
    .astype(np.complex64)
    .view(np.float32)
)
_PADDED_BASIS = np.pad(_FOURIER_BASIS, ((0, 0), (0, LANES - 2 * HARMONIC_COUNT)))
ROTATIONS = np.exp(2j * np.pi * np.arange(64) / 64).astype(np.complex64)  # searched in matching
_INVERSE_BASIS = (ROTATIONS[:, None] ** -np.arange(HARMONIC_COUNT)).astype("F").view("f").T.copy()


def transform_rings(rings: Tensor, ring_weights: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
    """Return the Fourier series of `rings` `(N, R * ANGLE_COUNT)`, their mean and their contrast.

    The series `(N, R, HARMONIC_COUNT)` is complex, of the centered and weighted samples, divided by
    its norm: the contrast `(N,)`. `ring_weights` `(R,)` sum to 1.
    """
    weights = (ring_weights / ANGLE_COUNT).astype(np.float32)
    shape = len(rings), len(weights), HARMONIC_COUNT, 2
    if rings.is_cpu:
        buffer = np.empty(np.prod(shape) + LANES, np.float32)
        moments = np.empty((2, len(rings)), np.float32)
        kernels.transform_rings(
            rings.contiguous().numpy(), weights, _PADDED_BASIS, 2 * HARMONIC_COUNT, buffer, moments
        )
        series, (mean, contrast) = torch.from_numpy(buffer[:-LANES]), torch.from_numpy(moments)
    else:
        sample_weights = to_device(weights.repeat(ANGLE_COUNT), rings.device)
        mean = rings @ sample_weights
        centered = (rings - mean[:, None]).mul_(sample_weights.sqrt())
        series = centered.view(-1, ANGLE_COUNT) @ to_device(_FOURIER_BASIS, rings.device)
        series = series.view(len(rings), -1)
        contrast = (series.norm(dim=1).square() + 1e-6).sqrt()
        series.div_(contrast[:, None])
    return torch.view_as_complex(series.view(shape)), mean, contrast


def correlate_rings(harmonics: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Maximize the circular cross-correlation of `pairs` `(2, ...)` of `harmonics` `(N, R, H)`.

    Return the peaks `(2, ...)`, direct and then reflected, their indices `(2, ...)` in `ROTATIONS`,
    and the direct correlation `(...)` without rotation.
    """
    if harmonics.is_cpu:
        values, angles = torch.empty(3, *pairs.shape[1:]), torch.empty_like(pairs)
        inputs = harmonics.contiguous().numpy(), pairs.flatten(1).numpy(), _INVERSE_BASIS
        kernels.correlate_rings(*inputs, values.flatten(1).numpy(), angles.flatten(1).numpy())
        return values[:2], angles, values[2]
    first, second = select_rows(harmonics, pairs).unbind()
    products = (torch.stack([first.conj_physical(), first]) * second).sum(-2)
    basis = to_device(_INVERSE_BASIS, harmonics.device)
    correlations = torch.view_as_real(products).flatten(-2) @ basis
    peaks, angles = correlations.max(-1)
    return peaks, angles, correlations[0, ..., 0]


def embed_invariants(harmonics: Tensor, tone: Tensor, mix: Tensor, mlp: nn.Sequential) -> Tensor:
    """Return unit vectors `(N, D)` that are invariant to the rotation and mirroring of the rings.

    `mix` `(HARMONIC_COUNT - 1, M, R)` combines the rings of `harmonics` `(N, R, HARMONIC_COUNT)`.
    `mlp` (linear, ReLU, linear) takes the magnitudes and the bispectrum of these combinations, each
    ring's mean, and `tone` `(N, C)`.
    """
    parts = torch.view_as_real(harmonics)
    if parts.is_cpu and not (torch.is_grad_enabled() and mix.requires_grad):
        tensors = parts, tone, mix, *mlp.parameters()
        arrays = [np.ascontiguousarray(to_numpy(tensor)) for tensor in tensors]
        arrays.insert(3, np.array(HARMONIC_PAIRS))
        return torch.from_numpy(kernels.embed_invariants(*arrays))
    parts = parts.permute(1, 2, 3, 0).contiguous().transpose(0, 2)
    real, imag = (4 * mix @ part[1:] for part in parts)  # (HARMONIC_COUNT - 1, M, N)
    magnitude = (real * real).addcmul_(imag, imag).add_(1e-3).sqrt_()
    # The phases of two harmonics, minus the phase of their sum, cancel under rotation.
    x, y, size = real.unbind(), imag.unbind(), magnitude.unbind()
    bispectrum = [
        ((x[a] * x[b] - y[a] * y[b]) * x[a + b + 1] + (x[a] * y[b] + y[a] * x[b]) * y[a + b + 1])
        / (size[a] * size[b] + 0.1)
        for a, b in HARMONIC_PAIRS
    ]
    invariants = torch.cat([magnitude.flatten(0, 1), *bispectrum, 4 * parts[0, 0], tone.T])
    return nn.functional.normalize(mlp(invariants.T), dim=1)
