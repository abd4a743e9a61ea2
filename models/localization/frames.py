"""Measure a frame, a gutter or an outline: a line of one color that follows a region's border.

The image is sampled along rays across the region's convex hull. A frame's color occurs near the
hull on most rays, and rarely inside. This tolerates a mask that is a few pixels off.
"""

import cv2
import numpy as np

from clonespot.models.localization.image_regions import ImageRegion
from clonespot.models.ops.geometry import is_inside, sample_plane
from clonespot.models.stages import Pixels

RAY_COUNT, ZONE_LENGTH = 48, 10
MAX_UNSCALED_SIZE = 200  # the rays of a larger region are longer in proportion
COLOR_TOLERANCE = 36
FRAME_MEASURE_NAMES = (
    "frame_contrast",
    "frame_coverage",
    "frame_outer_coverage",
    "frame_color_purity",
    "hidden_border_fraction",
    "axis_aligned_fraction",
)

# The inner zone, the border zone and the outer zone, as distances outward from the hull.
_DEPTHS = np.arange(3 * ZONE_LENGTH) - ZONE_LENGTH - 2.5
_CANDIDATE_DEPTHS = slice(ZONE_LENGTH + 1, 2 * ZONE_LENGTH, 2)


def measure_frame(image: Pixels, region: ImageRegion) -> list[float]:
    """Return the `FRAME_MEASURE_NAMES` of `region` in `image` `(H, W, 3)`."""
    origins, normals = _sample_hull(region)
    scale = max(1, np.sqrt(region.mask.size) / MAX_UNSCALED_SIZE)
    rays = origins[:, None] + normals[:, None] * scale * _DEPTHS
    is_visible = is_inside(rays, image.shape)
    samples = sample_plane(image, rays, cv2.INTER_NEAREST).astype(np.int16)

    colors = samples[2::6, _CANDIDATE_DEPTHS].reshape(-1, 3)
    has_color = np.broadcast_to(is_visible, (len(colors), *rays.shape)).copy()
    for channel in range(3):
        has_color &= abs(samples[..., channel] - colors[:, channel, None, None]) < COLOR_TOLERANCE
    inner, border, outer = (
        has_color.reshape(len(colors), RAY_COUNT, 3, -1).any(3).transpose(2, 0, 1)
    )
    is_hidden = ~is_visible[:, 2 * ZONE_LENGTH - 1]
    visible_count = RAY_COUNT - is_hidden.sum() + 2
    contrasts = (border & ~inner & ~is_hidden).sum(1) / visible_count
    best = contrasts.argmax()
    return [
        contrasts[best],
        (border[best] & ~is_hidden).sum() / visible_count,
        outer[best].sum() / visible_count,
        abs(colors[best] / 127.5 - 1).mean(),
        is_hidden.mean(),
        np.mean(np.minimum(abs(normals.real), abs(normals.imag)) < 0.05),
    ]


def _sample_hull(region: ImageRegion) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced points `(RAY_COUNT,)` of the convex hull, and its outward normals."""
    contours, _ = cv2.findContours(
        region.mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    vertices = cv2.convexHull(np.concatenate(contours))[:, 0] @ (1, 1j)
    edges = np.roll(vertices, -1) - vertices + 1e-6
    ends = abs(edges).cumsum()
    distances = (np.arange(RAY_COUNT) + 0.5) / RAY_COUNT * ends[-1]
    indices = np.searchsorted(ends, distances)
    directions = (edges / abs(edges))[indices]
    points = (vertices + edges)[indices] - directions * (ends[indices] - distances)
    return points + complex(region.left, region.top), -1j * directions
