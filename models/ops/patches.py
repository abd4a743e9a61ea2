"""Sample square patches under homographies."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from clonespot.models.ops.cpu import patches as kernels
from clonespot.models.ops.cpu.simd import LANES
from clonespot.models.ops.geometry import MIN_DEPTH
from clonespot.models.ops.image_batch import ImageBatch
from clonespot.models.ops.tensors import is_single_cpu_image


@cache
def get_patch_offsets(radius: int) -> np.ndarray:
    """Return the x and y offsets `(2, S)` of a square's pixels from its center, row by row."""
    span = np.arange(-radius, radius + 1, dtype=np.float32)
    return np.array(np.meshgrid(span, span)).reshape(2, -1)


@cache
def _get_padded_offsets(radius: int) -> np.ndarray:
    offsets = get_patch_offsets(radius)
    return np.pad(offsets, ((0, 0), (0, -offsets.shape[1] % LANES)))


def warp_patches(luma: ImageBatch, centers: Tensor, radius: int, transforms: Tensor) -> Tensor:
    """Sample `luma` bicubically where `transforms` `(T, K, 3, 3)` map the squares at `centers`.

    `centers` `(T, P, 2)` are x and y, and each image has T / B of their rows. Both tensors are
    float32. Return `(T, K, P, S)`, with S = (2 * `radius` + 1) ** 2.
    """
    offsets = get_patch_offsets(radius)
    if is_single_cpu_image(luma.values):
        plane, points, matrices = (
            np.ascontiguousarray(tensor.numpy()) for tensor in (luma.values, centers, transforms)
        )
        padded = _get_padded_offsets(radius)
        samples = kernels.warp_patches(plane[0], points, padded, matrices, MIN_DEPTH)
        return torch.from_numpy(samples[..., : offsets.shape[1]])
    shape = *transforms.shape[:2], centers.shape[1], offsets.shape[1]
    homogeneous = functional.pad(centers[:, :, None] + luma.to_tensor(offsets.T), (0, 1), value=1)
    warped, depth = (homogeneous.view(len(centers), 1, -1, 3) @ transforms.mT).split(2, 3)
    grid = (warped / depth.clamp_(min=MIN_DEPTH)).view(len(luma), -1, offsets.shape[1], 2)
    return luma.sample_grid(grid, "bicubic").view(shape)
