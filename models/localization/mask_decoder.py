"""Simi-Det's U-Net, which segments the pixels that a window shares with its counterpart."""

from collections.abc import Iterable, Sequence
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from clonespot.models.device import autocast_half, get_device
from clonespot.models.layers import ConvBlock, ResidualBlock
from clonespot.models.localization.masks import OUTSIDE_LOGIT, RegionPrediction
from clonespot.models.localization.warping import STRIDE, CropRequest, warp_crop_pair
from clonespot.models.ops.batching import map_by_size
from clonespot.models.ops.crop_features import CROP_FEATURE_NAMES, compute_padded_features
from clonespot.models.ops.padding import apply_layers, pad_to_batch, round_up_shape
from clonespot.models.ops.tensors import to_numpy

# A larger window is halved until it fits. Its mask is large, so a coarser outline costs little.
MAX_DECODED_PIXELS = 400**2
INITIAL_BIAS = 2.5


class MaskDecoder(nn.Module):
    """Predicts the pixels that match more closely than a similar genuine object would."""

    def __init__(self) -> None:
        super().__init__()
        self.half_size = ConvBlock(len(CROP_FEATURE_NAMES), 32, kernel_size=4, stride=2)
        self.quarter = nn.Sequential(ConvBlock(32, 48, stride=2), ResidualBlock(48))
        self.eighth = nn.Sequential(
            ConvBlock(48, 64, stride=2), ResidualBlock(64), ResidualBlock(64)
        )
        self.sixteenth = nn.Sequential(
            ConvBlock(64, 64, stride=2), ResidualBlock(64), ResidualBlock(64)
        )
        self.up_eighth = ResidualBlock(64)
        self.narrow_eighth = ConvBlock(64, 48, kernel_size=1)
        self.up_quarter = ResidualBlock(48)
        self.narrow_quarter = ConvBlock(48, 32, kernel_size=1)
        self.up_half = ConvBlock(32, 16)
        self.head = nn.Conv2d(16, 4, 1)
        # The features first learn to detect mismatch, so early on a copy's logit is just this bias.
        self.head.bias = nn.Parameter(torch.full((4,), INITIAL_BIAS))

    def forward(self, features: Tensor, valid_mask: Tensor | None = None) -> Tensor:
        """Map crop `features` `(B, C, H, W)` to logits `(B, H, W)`.

        `valid_mask` `(B, H, W)` comes from `compute_padded_features`.
        """
        apply = partial(apply_layers, valid_mask)
        half = self.half_size(features)
        quarter = apply(half, *self.quarter)
        eighth = apply(quarter, *self.eighth)
        eighth = apply(_add_upsampled(eighth, apply(eighth, *self.sixteenth)), self.up_eighth)
        quarter = apply(_add_upsampled(quarter, self.narrow_eighth(eighth)), self.up_quarter)
        half = apply(_add_upsampled(half, self.narrow_quarter(quarter)), self.up_half)
        return functional.pixel_shuffle(self.head(half), 2)[:, 0].float()

    def decode_crops(self, requests: Sequence[CropRequest]) -> list[RegionPrediction]:
        """Return the prediction for the window of each of `requests`."""
        factors = [_select_downscale_factor(request.window.area) for request in requests]
        crop_pairs = list(map(warp_crop_pair, map(CropRequest.downscale_image, requests, factors)))
        shapes = [round_up_shape(crop_pair.shape[:2]) for crop_pair in crop_pairs]
        planes = map_by_size(self._decode_batch, crop_pairs, shapes, get_device(self))
        return list(map(_build_prediction, requests, planes, factors))

    def _decode_batch(self, crop_pairs: list[np.ndarray]) -> Iterable[np.ndarray]:
        batch = pad_to_batch(crop_pairs, get_device(self))
        inputs = compute_padded_features(batch)
        with autocast_half(batch.values.device):
            logits = self(*inputs)
        sizes = batch.sizes[: len(crop_pairs)]
        planes = to_numpy(logits[: len(sizes), : sizes[:, 0].max(), : sizes[:, 1].max()])
        return [
            plane[:rows, :columns] for plane, (rows, columns) in zip(planes, sizes, strict=True)
        ]


def _select_downscale_factor(area: int) -> int:
    return next((factor for factor in (1, 2, 4) if area <= factor**2 * MAX_DECODED_PIXELS), STRIDE)


def _build_prediction(request: CropRequest, logits: np.ndarray, factor: int) -> RegionPrediction:
    window, (height, width) = request.window, request.pixels.shape[:2]
    logits = cv2.resize(logits, None, None, factor, factor)[: window.height, : window.width].copy()
    logits[height - window.top :] = logits[:, width - window.left :] = OUTSIDE_LOGIT
    return RegionPrediction(window, logits)


def _add_upsampled(fine: Tensor, coarse: Tensor) -> Tensor:
    return fine + functional.interpolate(coarse, fine.shape[2:])
