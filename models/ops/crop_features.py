"""The networks' input channels, from a crop pair: a window with its counterpart warped onto it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from clonespot.models.ops.cpu.crop_features import write_crop_features
from clonespot.models.ops.image_batch import ImageBatch

_COLORS = ("red", "green", "blue")
CROP_CHANNEL_NAMES = (*_COLORS, *(f"warped_{color}" for color in _COLORS), "flags")
CROP_CHANNEL_COUNT = len(CROP_CHANNEL_NAMES)
CROP_FEATURE_NAMES = (
    *_COLORS,
    *(f"{color}_difference" for color in _COLORS),
    "high_pass",
    "warped_high_pass",
    "high_pass_difference",
    "log_unshared_energy",
    "correlation",
    "is_comparable",
    "is_integer_shift",
)
COMPARABLE_FLAG, INTEGER_SHIFT_FLAG = 1, 2


def compute_crop_features(crop_pairs: Tensor, shapes: np.ndarray | None = None) -> Tensor:
    """Map `crop_pairs` `(B, H, W, CROP_CHANNEL_COUNT)` to `(B, len(CROP_FEATURE_NAMES), H, W)`.

    `shapes` `(B, 2)` are the windows' sizes without padding, if they differ.
    """
    if crop_pairs.is_cpu and shapes is None:
        features = torch.empty(*crop_pairs.shape[:3], len(CROP_FEATURE_NAMES))
        for arrays in zip(crop_pairs.contiguous().numpy(), features.numpy(), strict=True):
            write_crop_features(*arrays)
        return features.permute(0, 3, 1, 2)
    planes = crop_pairs.permute(0, 3, 1, 2).contiguous()
    reference, warped, flags = planes[:, :3].float(), planes[:, 3:6].float(), planes[:, 6:7]
    is_comparable = (flags >= COMPARABLE_FLAG).float()
    is_integer_shift = (flags >= INTEGER_SHIFT_FLAG).float()
    detail, warped_detail = (
        _high_pass(rgb.sum(1, keepdim=True) / 3) for rgb in (reference, warped)
    )
    detail_difference = (detail - warped_detail) * is_comparable
    products = torch.cat(
        [detail * detail, warped_detail * warped_detail, detail * warped_detail], 1
    )
    if shapes is not None:
        batch = ImageBatch(products.flatten(0, 1), shapes.repeat(3, 0))
        products = batch.replicate_edges().view_as(products)
    energy, warped_energy, shared = (_box_filter(products, 5) + 0.01).split(1, 1)
    total_energy = energy + warped_energy
    unshared = ((total_energy - 2 * shared).clamp(min=0) + 0.02) / total_energy
    correlation = (shared - 0.01) * (energy * warped_energy).rsqrt()  # invariant to relighting
    color_difference = (reference - warped) * is_comparable
    signed = torch.cat([color_difference, 2 * detail, 2 * warped_detail, 2 * detail_difference], 1)
    channels = [  # in the order of CROP_FEATURE_NAMES
        reference / 64 - 2,
        signed.sign() * (signed.abs() + 1).log() / 2,  # resolves 1 gray level as well as 100
        unshared.log() * is_comparable / 2,
        correlation * is_comparable,
        is_comparable,
        is_integer_shift,
    ]
    return torch.cat(channels, 1).contiguous(memory_format=torch.channels_last)


def compute_padded_features(batch: ImageBatch) -> tuple[Tensor, Tensor | None]:
    """Return the features of a `batch` of crop pairs, which are zero in its padding.

    Also return the mask `(B, H, W)` of what is not padding, or None if nothing is padded.
    """
    if not batch.is_padded:
        return compute_crop_features(batch.values), None
    valid_mask = batch.compute_valid_mask()
    features = compute_crop_features(batch.replicate_edges(), batch.sizes)
    return features.mul_(valid_mask[:, None]), valid_mask


def _high_pass(planes: Tensor) -> Tensor:
    return planes - _box_filter(planes, 3)


def _box_filter(planes: Tensor, size: int) -> Tensor:
    """Filter `(B, C, H, W)` by sums of slices, which are several times as fast as pooling."""
    total = functional.pad(planes, (size // 2,) * 4, "replicate")
    for axis in (2, 3):
        slices = [total.narrow(axis, start, planes.shape[axis]) for start in range(size)]
        total = sum(slices[1:], slices[0])
    return total / size**2
