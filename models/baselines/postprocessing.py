"""Convert BusterNet's three-class probabilities to a finding, as in section 5.5 of its paper."""

import math

import cv2
import numpy as np

from clonespot.models.stages import Finding, Mask

PRISTINE, SOURCE, TARGET = range(3)
CHANCE_CONFIDENCE = 0.5
MIN_MATCH_COUNT = 4  # fewer cells determine neither the rotation nor the reflection
MIRROR_RATIO = 0.5  # a reflection must fit twice as well, since matches at this stride are coarse


def extract_findings(
    probabilities: np.ndarray, correlation: np.ndarray, threshold: float
) -> tuple[float, list[Finding]]:
    """Return the image's score, and one finding if the score reaches `threshold`.

    `probabilities` is `(H, W, 3)`, and `correlation` is `(N, N)` for the N cells of the feature
    map. The network does not pair regions, so all detected pixels form a single finding.
    """
    forgery_probability = (1 - probabilities[..., PRISTINE]).clip(0, 1)
    score = float(forgery_probability.max())
    if score < threshold:
        return score, []
    detected = forgery_probability >= threshold
    cloned_probability = probabilities[..., SOURCE] + probabilities[..., TARGET]
    target_probability = probabilities[..., TARGET] / cloned_probability.clip(1e-9)
    target, confidence = _select_target(detected, target_probability)
    source = detected & ~target
    rotation, mirrored = _estimate_orientation(source, target, correlation)
    scale = math.sqrt(target.sum() / source.sum()) if source.any() else 1.0
    return score, [Finding(source, target, score, confidence, rotation, scale, mirrored)]


def _select_target(detected: Mask, target_probability: np.ndarray) -> tuple[Mask, float]:
    """Return the target mask and the direction confidence, by majority vote per component.

    If all connected components get the same class, the paper opts out. A finding needs both roles,
    so the part with the higher `target_probability` becomes the target, at chance confidence.
    """
    label_count, labels = cv2.connectedComponents(detected.astype(np.uint8))
    components, probabilities = labels[detected].astype(int) - 1, target_probability[detected]
    areas = np.bincount(components)
    is_target = (np.bincount(components, probabilities > 0.5) > areas / 2)[components]
    confidence = CHANCE_CONFIDENCE
    if is_target.any() and not is_target.all():
        agreement = (probabilities[is_target].mean() + 1 - probabilities[~is_target].mean()) / 2
        confidence = max(float(agreement), math.nextafter(CHANCE_CONFIDENCE, 1))
    elif label_count > 2:  # label 0 is the background
        means = np.bincount(components, probabilities) / areas
        is_target = (means >= means[np.argsort(areas)[-2:]].mean() - 1e-9)[components]
    else:
        is_target = probabilities >= np.median(probabilities)
    target = np.zeros_like(detected)
    target[detected] = is_target
    return target, confidence


def _estimate_orientation(
    source: Mask, target: Mask, correlation: np.ndarray
) -> tuple[float, bool]:
    """Fit a rotation in degrees and a reflection to each target cell's best match in `source`."""
    grid_size = math.isqrt(len(correlation))
    height, width = source.shape
    cell_indices = np.indices((grid_size, grid_size)).reshape(2, -1)
    y, x = ((cell_indices + 0.5) / grid_size) * [[height], [width]]
    source_cells, target_cells = (
        np.flatnonzero(mask[y.astype(int), x.astype(int)]) for mask in (source, target)
    )
    if min(len(source_cells), len(target_cells)) < MIN_MATCH_COUNT:
        return 0.0, False
    matched_cells = source_cells[correlation[np.ix_(target_cells, source_cells)].argmax(1)]
    centers = x + 1j * y
    source_points, target_points = (
        points - points.mean() for points in (centers[matched_cells], centers[target_cells])
    )
    # A horizontal flip is -conj(z). The y axis points down, which negates angles.
    direct_fit = np.vdot(source_points, target_points)
    mirrored_fit = np.vdot(-source_points.conj(), target_points)
    mirrored = bool(MIRROR_RATIO * abs(mirrored_fit) > abs(direct_fit))
    return 0.0 - float(np.angle(mirrored_fit if mirrored else direct_fit, deg=True)), mirrored
