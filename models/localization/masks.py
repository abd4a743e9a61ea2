"""The mask decoder's prediction for one region, and its postprocessing."""

from dataclasses import dataclass

import cv2
import numpy as np

from clonespot.models.localization.warping import Window
from clonespot.models.ops.geometry import is_inside, project_points, sample_plane
from clonespot.models.stages import Mask

MIN_AREA = 60
OUTSIDE_LOGIT = -8.0  # of pixels outside a window or the image


@dataclass
class RegionPrediction:
    window: Window
    logits: np.ndarray  # (H, W)

    @property
    def mask(self) -> Mask:
        return self.logits > 0

    def get_points(self) -> np.ndarray:
        """Return the complex image coordinates `(N,)` of the mask's pixels."""
        return np.asarray(self.window.get_positions()[self.mask])

    def get_outline(self) -> np.ndarray:
        """Return the complex image coordinates `(N,)` of the mask's outer contours."""
        contours, _ = cv2.findContours(
            self.mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
        )
        corner = complex(self.window.left, self.window.top)
        return np.asarray(np.concatenate(contours)[:, 0] @ (1, 1j) + corner)

    def sample_logits(self, points: np.ndarray) -> np.ndarray:
        """Interpolate the logits at `points`, in image coordinates. The result has their shape."""
        local = points - complex(self.window.left, self.window.top)
        logits = sample_plane(self.logits, local, cv2.INTER_LINEAR)
        in_window = is_inside(local, self.logits.shape, -0.5)
        return np.where(in_window, logits, np.float32(OUTSIDE_LOGIT))


def suppress_symmetric_half(
    region: RegionPrediction, transform: np.ndarray, anchors: np.ndarray
) -> None:
    """Keep only the half-plane of `anchors[0]`, if `transform` `(3, 3)` is its own inverse.

    Under a reflection or a half turn, both regions of a pair match.
    """
    anchor = anchors[:1]
    counterpart = project_points(transform, anchor)
    if abs(project_points(transform, counterpart) - anchor) < 6:
        positions = region.window.get_positions()
        displacement = project_points(transform, positions) - positions
        region.logits[(displacement * np.conj(counterpart - anchor)).real < 0] = OUTSIDE_LOGIT


def postprocess_mask(region: RegionPrediction, seeds: np.ndarray) -> None:
    """Remove weak components that contain none of `seeds` `(N,)`, and fill uncertain holes."""
    mask = region.mask
    count, labels = _label_components(mask)
    areas, mean_logits = _measure_components(labels[mask], region.logits[mask], count)
    keep = (mean_logits > 2) & (areas >= MIN_AREA)
    local = seeds - complex(region.window.left, region.window.top)
    local = local[is_inside(local, labels.shape)]
    keep[labels[local.imag.astype(int), local.real.astype(int)]] = True
    if not keep[1:].all():
        region.logits[mask & ~keep[labels]] = -1

    # A flat part of a copied object has no evidence for or against being a copy.
    count, background = _label_components(np.pad(~region.mask, 1, constant_values=1))
    if count > 2:
        holes = ((background > 0) & (background != background[0, 0]))[1:-1, 1:-1]
        hole_labels, logits = background[1:-1, 1:-1][holes], region.logits[holes]
        is_uncertain = _measure_components(hole_labels, logits, count)[1] > -3
        region.logits[holes] = np.where(is_uncertain[hole_labels], 0.5, logits)


def _label_components(mask: Mask) -> tuple[int, np.ndarray]:
    return cv2.connectedComponents(mask.view(np.uint8))


def _measure_components(
    labels: np.ndarray, logits: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the area and the mean logit of each component."""
    areas = np.bincount(labels, minlength=count)
    return areas, np.bincount(labels, logits, count) / areas.clip(1)
