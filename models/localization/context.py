"""The surroundings of a pair's regions, which show whether a copy is meant to be seen.

A panel has a gutter, an inset a frame, a sticker an outline, and a pattern continues beyond the
pair. A concealed copy blends in.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from clonespot.models.layers import ConvBlock
from clonespot.models.localization.frames import FRAME_MEASURE_NAMES, measure_frame
from clonespot.models.localization.image_regions import ImageRegion
from clonespot.models.localization.region_pair import RegionPair
from clonespot.models.ops.geometry import is_inside, project_points, sample_plane
from clonespot.models.stages import Pixels

CROP_SIZE = 48
CROP_CHANNEL_NAMES = ("red", "green", "blue", "log_gradient", "mask", "is_inside_image")
DETAIL_SIZE = 3 * CROP_SIZE  # gradients are taken at this size, where a thin frame still shows
CROP_MARGIN_RATIO, MIN_CROP_MARGIN = 0.3, 16
THUMBNAIL_PIXELS = 128**2
CONTEXT_EMBEDDING_SIZE = 32

_REGION_MEASURE_NAMES = (
    "box_fill",
    "log_aspect_ratio",
    "log_image_fraction",
    "image_border_contacts",
    *FRAME_MEASURE_NAMES,
)
LAYOUT_FEATURE_NAMES = (
    *(f"{statistic}_{name}" for statistic in ("min", "max") for name in _REGION_MEASURE_NAMES),
    "matching_fraction",
    "log_matching_area_ratio",
)


@dataclass(frozen=True)
class Context:
    crops: np.ndarray  # (2, CROP_SIZE, CROP_SIZE, len(CROP_CHANNEL_NAMES)) uint8
    features: np.ndarray  # (len(LAYOUT_FEATURE_NAMES),)


class ContextEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            ConvBlock(len(CROP_CHANNEL_NAMES), 16, kernel_size=4, stride=2),
            ConvBlock(16, 24, stride=2),
            ConvBlock(24, 32, stride=2),
            ConvBlock(32, 32, stride=2),
        )
        self.projection = nn.Linear(32, CONTEXT_EMBEDDING_SIZE // 2)

    def forward(self, crops: Tensor) -> Tensor:
        """Embed `Context.crops` `(N, 2, S, S, C)` to `(N, E)`, regardless of the regions' order."""
        cells = self.encoder(crops.flatten(0, 1).permute(0, 3, 1, 2) / 64 - 2)
        embeddings = self.projection(cells.mean((2, 3))).unflatten(0, (-1, 2))
        return torch.cat([embeddings.amin(1), embeddings.amax(1)], 1)


def extract_contexts(image: Pixels, pairs: list[RegionPair]) -> list[Context]:
    """Return the context of each of `pairs` in `image` `(H, W, 3)`."""
    if not pairs:
        return []
    scale = min(1, math.sqrt(THUMBNAIL_PIXELS / image[..., 0].size))
    height, width = (max(1, round(scale * size)) for size in image.shape[:2])
    stride = max(1, int(0.25 / scale))
    thumbnail = cv2.resize(
        image[::stride, ::stride, 1], (width, height), None, 0, 0, cv2.INTER_AREA
    )
    detail = thumbnail.astype(np.float32)
    detail = cv2.GaussianBlur(detail, (0, 0), 0.7) - cv2.GaussianBlur(detail, (0, 0), 2)

    contexts = []
    for pair in pairs:
        crops, measures = zip(
            *(_describe_region(image, region) for region in pair.image_regions), strict=True
        )
        fraction = _measure_matching_fraction(detail, image.shape, pair.image_transform)
        region_fraction = pair.image_regions[0].area / image[..., 0].size
        area_ratio = np.log((fraction + 0.01) / (region_fraction + 0.01))
        features = np.append(np.sort(measures, 0), [fraction, area_ratio])
        contexts.append(Context(np.stack(crops), features))
    return contexts


def _describe_region(image: Pixels, region: ImageRegion) -> tuple[np.ndarray, list[float]]:
    """Return the crop `(S, S, C)` around `region`, and its `_REGION_MEASURE_NAMES`."""
    size = np.array(region.mask.shape[::-1])
    margin = CROP_MARGIN_RATIO * size + MIN_CROP_MARGIN
    steps = (np.arange(DETAIL_SIZE)[:, None] + 0.5) / DETAIL_SIZE * (size + 2 * margin) - margin
    local = (steps[:, 0] + 1j * steps[:, 1:] - (0.5 + 0.5j)).astype(np.complex64)
    positions = local + complex(region.left, region.top)
    pixels = sample_plane(image, positions, cv2.INTER_LINEAR)
    mask = sample_plane(region.mask.view(np.uint8), local, cv2.INTER_NEAREST)
    mask *= is_inside(local, region.mask.shape, -0.5)
    in_image = is_inside(positions, image.shape, -0.5)
    gradient = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((3, 3)))
    log_gradient = np.log1p(np.maximum.reduce(cv2.split(gradient)), dtype=np.float32)
    planes = [pixels, (45 * log_gradient).astype(np.uint8), 255 * mask, 255 * in_image.view("B")]
    crop = np.dstack(
        [cv2.resize(plane, (CROP_SIZE,) * 2, interpolation=cv2.INTER_AREA) for plane in planes]
    )

    left, top, right, bottom = region.box
    border_gaps = np.array([left, top, image.shape[1] - right, image.shape[0] - bottom])
    return crop, [
        region.area / region.mask.size,
        abs(np.log(size[0] / size[1])),
        np.log(region.area / image[..., 0].size + 0.02),  # saturates for small regions
        (border_gaps < 0.05 * size.max()).sum(),
        *measure_frame(image, region),
    ]


def _measure_matching_fraction(
    detail: np.ndarray, image_shape: tuple[int, ...], transform: np.ndarray
) -> float:
    """Return the fraction of the band-passed thumbnail `detail` that matches under `transform`."""
    height, width = detail.shape
    scale_y, scale_x = image_shape[0] / height, image_shape[1] / width
    to_image = np.array([[scale_x, 0, scale_x / 2], [0, scale_y, scale_y / 2], [0, 0, 1]])
    positions = (np.arange(width) + 1j * np.arange(height)[:, None]).astype(np.complex64)
    targets = project_points(np.linalg.inv(to_image) @ transform @ to_image, positions)
    warped = sample_plane(detail, targets, cv2.INTER_LINEAR)
    warped *= is_inside(targets, detail.shape) & (abs(targets - positions) > 3)
    shared, energy, warped_energy = (
        cv2.blur(product, (7, 7)) for product in (detail * warped, detail**2, warped**2)
    )
    return float(np.mean(shared > 0.8 * np.sqrt(abs(energy * warped_energy)) + 0.2))
