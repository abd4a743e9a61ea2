"""Dense multi-scale determinant-of-Hessian keypoints, each with rings of luma samples."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clonespot.models.ops.image_batch import ImageBatch
from clonespot.models.ops.rings import ANGLE_COUNT
from clonespot.models.ops.scale_space import MIN_LEVEL_SIZE, find_extrema

LEVEL_SCALE = 2 ** (1 / 3)  # between consecutive pyramid levels
LEVEL_COUNT = 9
MIN_IMAGE_SIZE = MIN_LEVEL_SIZE
RING_RADII = np.array([1.0, 2.2, 3.6, 5.2])
CHROMA_BOX_SIZE = 5
# Matching is quadratic in the keypoint count, so the suppression window grows with the image.
FINEST_LEVEL_BUDGET = 12_000
SMALL_IMAGE_PIXELS = 130_000  # up to here, twice the density costs no more than a 512x512 image

_RINGS = np.outer(RING_RADII, np.exp(2j * np.pi * np.arange(ANGLE_COUNT) / ANGLE_COUNT)).ravel()
_RING_OFFSETS = np.array([_RINGS.real, _RINGS.imag], np.float32)


@dataclass(frozen=True)
class Keypoints:
    """N slots per image, concatenated. `valid` marks the slots that hold a keypoint."""

    valid: Tensor  # (B, N)
    position: Tensor  # (B * N,) complex, in image pixels
    step: Tensor  # (B * N,) image pixels per pixel of the keypoint's pyramid level
    kind: Tensor  # (B * N,) 0: dark blob, 1: bright blob, 2: saddle. Only equal kinds match.
    rings: Tensor  # (B * N, radii * angles) luma samples
    chroma: Tensor  # (B * N, 2) R - G and B - G at the center


def detect_keypoints(pixels: ImageBatch, luma: ImageBatch) -> Keypoints:
    """Detect keypoints in `luma` `(B, H, W)`, with chroma from `pixels` `(B, H, W, 3)`.

    Each image must be at least `MIN_IMAGE_SIZE` in both dimensions.
    """
    areas = luma.sizes.prod(1)
    spacing = 2 * np.round((np.sqrt(areas / FINEST_LEVEL_BUDGET) - 1) / 2).astype(int) + 1
    window_sizes = np.maximum(np.where(areas <= SMALL_IMAGE_PIXELS, 5, 7), spacing)
    steps = LEVEL_SCALE ** np.arange(LEVEL_COUNT)
    sizes = (luma.sizes / steps[:, None, None]).round().astype(int)
    extrema = find_extrema(luma, sizes, window_sizes, _RING_OFFSETS)

    # For each image and level: the step, then the exact scales along x and y.
    scales = (luma.sizes / sizes.clip(1)).swapaxes(0, 1)[..., ::-1]
    table = np.dstack([np.broadcast_to(steps, scales.shape[:2]), scales]).astype(np.float32)
    rows = luma.to_tensor(table).gather(1, extrema.level[..., None].expand(-1, -1, 3))
    points = (extrema.points + 0.5).mul_(rows[..., 1:]).sub_(0.5)
    color = pixels.average_boxes(points, CHROMA_BOX_SIZE)
    chroma = color[..., ::2] - color[..., 1:2]
    fields = torch.view_as_complex(points), rows[..., 0], extrema.kind, extrema.samples, chroma
    return Keypoints(extrema.valid, *(field.flatten(0, 1) for field in fields))
