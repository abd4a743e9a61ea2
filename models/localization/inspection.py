"""Inspect each pair of regions closely, in windows of bounded size along the regions' border."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from clonespot.models.device import autocast_half, get_device
from clonespot.models.localization.mani_det import ManiDet
from clonespot.models.localization.region_pair import RegionPair
from clonespot.models.localization.similarity import compute_similarity_features
from clonespot.models.localization.warping import CropRequest, Window, warp_crop_pair
from clonespot.models.ops.batching import map_by_size
from clonespot.models.ops.crop_features import (
    CROP_CHANNEL_COUNT,
    CROP_FEATURE_NAMES,
    compute_padded_features,
)
from clonespot.models.ops.geometry import is_inside, project_points
from clonespot.models.ops.padding import pad_to_batch, round_up_shape
from clonespot.models.ops.tensors import to_numpy
from clonespot.models.stages import Pixels

MARGIN, MAX_WINDOW_SIZE = 20, 192
BAND_WIDTH = 6
POOLED_FEATURE_NAMES = tuple(
    f"{area}_{name}" for area in ("region", "band") for name in CROP_FEATURE_NAMES
)


@dataclass(frozen=True)
class Inspection:
    manipulation_logits: np.ndarray  # (2,): Mani-Det's logit that each region was pasted
    pooled_features: np.ndarray  # (len(POOLED_FEATURE_NAMES),), the mean over both regions
    similarity_features: np.ndarray  # (len(SIMILARITY_FEATURE_NAMES),)


def inspect_pairs(
    mani_det: ManiDet, pairs: Sequence[RegionPair], views: Sequence[Pixels]
) -> list[Inspection]:
    """Inspect each of `pairs` in its entry of `views`, the pixels `(H, W, 3)` of its view."""
    if not pairs:
        return []
    crops = [crop for entry in zip(pairs, views, strict=True) for crop in _extract_crops(*entry)]
    shapes = [round_up_shape(crop.shape[:2]) for crop in crops]
    rows = map_by_size(partial(_run_mani_det, mani_det), crops, shapes, get_device(mani_det))
    return [
        Inspection(
            manipulation_logits=outputs[:, 0],
            pooled_features=outputs[:, 1:].mean(0),
            similarity_features=compute_similarity_features(
                crop, np.ascontiguousarray(crop[..., CROP_CHANNEL_COUNT])
            ),
        )
        for outputs, crop in zip(np.reshape(rows, (len(pairs), 2, -1)), crops[::2], strict=True)
    ]


def _extract_crops(pair: RegionPair, pixels: Pixels) -> Iterable[np.ndarray]:
    """Yield each region's crop pair, with two more channels: its mask, and a band around that."""
    center = _select_center(pair, pixels.shape)
    centers = center, project_points(pair.transform, center)
    transforms = pair.transform, np.linalg.inv(pair.transform)
    for region, center, transform in zip(pair.regions, centers, transforms, strict=True):
        window = Window.from_points(region.get_outline(), MARGIN, pixels.shape)
        if window.area > MAX_WINDOW_SIZE**2:
            window = window.limit_size(MAX_WINDOW_SIZE, center[0])
        mask = (region.sample_logits(window.get_positions()) > 0).view(np.uint8)
        band = cv2.dilate(mask, np.ones((2 * BAND_WIDTH + 1,) * 2)) - mask
        crop_pair = warp_crop_pair(CropRequest(pixels, transform, pair.is_integer_shift, window))
        yield np.dstack([crop_pair, mask, band])


def _select_center(pair: RegionPair, shape: tuple[int, ...]) -> np.ndarray:
    """Return the center `(1,)` of the window that holds the longest part of the visible seam."""
    outline = pair.regions[0].get_outline()
    points = outline[:: 1 + len(outline) // 64]
    is_seam = is_inside(points, shape, 4) & is_inside(
        project_points(pair.transform, points), shape, 4
    )
    offsets = points[:, None] - points
    is_near = np.maximum(abs(offsets.real), abs(offsets.imag)) < MAX_WINDOW_SIZE / 2 - MARGIN
    return np.asarray(points[is_near[(is_near & is_seam).sum(1).argmax()]].mean(keepdims=True))


def _run_mani_det(mani_det: ManiDet, crops: list[np.ndarray]) -> Iterable[np.ndarray]:
    """Return a row for each crop: its logit, averaged with a flip, then its pooled features."""
    count, device = len(crops), get_device(mani_det)
    batch = pad_to_batch([*crops, *(cv2.flip(crop, 1) for crop in crops)], device)
    features, valid_mask = compute_padded_features(batch)
    masks = batch.values[..., CROP_CHANNEL_COUNT:].movedim(3, 1).float()
    with autocast_half(device):
        logits = mani_det(features, masks[:, 0], valid_mask)[0][: 2 * count].view(2, -1).mean(0)
    pooled = _pool_features(features[:count], masks[:count])
    return list(to_numpy(torch.column_stack([logits, pooled])))


def _pool_features(features: Tensor, masks: Tensor) -> Tensor:
    """Average |`features`| `(B, C, H, W)` over each of `masks` `(B, 2, H, W)`, to `(B, 2 * C)`."""
    sums = masks.flatten(2) @ features.abs().flatten(2).mT
    return (sums / masks.sum((2, 3)).clamp(min=1)[..., None]).flatten(1)
