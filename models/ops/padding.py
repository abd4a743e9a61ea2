"""Run a convolutional network on a batch of differently sized inputs, as if each ran alone."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from clonespot.models.ops.image_batch import ImageBatch

MIN_PADDED_SIZE = 128


def round_up_shape(shape: Sequence[int]) -> list[int]:
    """Round each size up to a power of two, since cuDNN plans again for each new shape."""
    return [max(MIN_PADDED_SIZE, 1 << (size - 1).bit_length()) for size in shape]


def pad_to_batch(arrays: Sequence[np.ndarray], device: torch.device) -> ImageBatch:
    """Stack `arrays` `(H_i, W_i, C)` on `device`.

    On a GPU, the batch size, the height and the width are rounded up, which leaves few shapes.
    """
    batch = ImageBatch.from_arrays(arrays, device)
    if batch.values.is_cpu:
        return batch
    shape = batch.values.shape[:3]
    rounded = 1 << (len(batch) - 1).bit_length(), *round_up_shape(shape[1:])
    images, rows, columns = np.subtract(rounded, shape).tolist()
    values = functional.pad(batch.values, (0, 0, 0, columns, 0, rows, 0, images))
    return ImageBatch(values, np.pad(batch.sizes, ((0, images), (0, 0))))


def apply_layers(valid_mask: Tensor | None, x: Tensor, *layers: nn.Module) -> Tensor:
    """Apply `layers` to `x` `(B, C, h, w)` in sequence, zeroing the padding before each."""
    for layer in layers:
        x = layer(zero_padding(valid_mask, x))
    return x


def zero_padding(valid_mask: Tensor | None, x: Tensor) -> Tensor:
    """Zero the padding of `x` `(B, C, h, w)` or `(B, h, w)` in place, as a convolution pads.

    `valid_mask` `(B, H, W)` is at the resolution of the network's input.
    """
    if valid_mask is None:
        return x
    stride = valid_mask.shape[-1] // x.shape[-1]
    strided = valid_mask[:, ::stride, ::stride]
    return x.mul_(strided if x.ndim == 3 else strided[:, None])
