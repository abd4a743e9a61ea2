"""Padding, indexing and host-device transfers.

Dense arithmetic runs on the device. Per-proposal scalars stay in numpy, where a call costs less
than a kernel launch.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy `array` to `device` asynchronously. On a CPU the tensor shares the array's memory."""
    contiguous = array if array.flags.carray else array.copy()
    return torch.from_numpy(contiguous).to(device, non_blocking=True)


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Copy `tensor` to the host. On a CPU the array shares the tensor's memory."""
    return tensor.numpy(force=True)


def to_numpy_all(*tensors: Tensor) -> list[np.ndarray]:
    """Return `to_numpy` of each tensor. From a device, all are copied in one transfer."""
    if tensors[0].is_cpu:
        return [to_numpy(tensor) for tensor in tensors]
    parts = [tensor.contiguous().view(-1).view(torch.uint8) for tensor in tensors]
    buffers = np.split(to_numpy(torch.cat(parts)), np.cumsum([len(part) for part in parts[:-1]]))
    return [
        buffer.view(str(tensor.dtype).removeprefix("torch.")).reshape(tensor.shape)
        for buffer, tensor in zip(buffers, tensors, strict=True)
    ]


def is_single_cpu_image(batch: Tensor) -> bool:
    """Return whether `batch` is `(1, ...)` on a CPU, where OpenCV and Numba outrun torch."""
    return batch.is_cpu and batch.shape[0] == 1


def pad_and_stack(images: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor:
    """Stack `images` `(H_i, W_i, ...)` into `(*shape, ...)`, zero-padded at the end of each axis.

    `shape` is `(B, H, W)`.
    """
    if shape == (1, *images[0].shape[:2]):
        return images[0][None]
    batch = images[0].new_zeros((*shape, *images[0].shape[2:]))
    for index, image in enumerate(images):
        batch[index, : image.shape[0], : image.shape[1]] = image
    return batch


def argsort_rows(rows: Tensor) -> Tensor:
    """Return the ascending order `(B, N)` of `rows` `(B, N)`. On a CPU, numpy is faster."""
    return torch.from_numpy(np.argsort(rows.numpy())) if rows.is_cpu else rows.argsort()


def select_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Return `values[indices]`, `(*indices.shape, ...)`. `index_select` is faster on a CPU."""
    return values.index_select(0, indices.flatten()).view(*indices.shape, *values.shape[1:])


def squared_magnitude(z: Tensor) -> Tensor:
    """Return |z|^2 elementwise for a complex tensor, at a fraction of the cost of `abs`."""
    x, y = torch.view_as_real(z).unbind(-1)
    return (x * x).addcmul_(y, y)
