"""The input features of the proposal scorer. Each tuple of names is in column order.

Every feature is local to a proposal's two regions, so the rest of the image cannot hide a clone.
Shapes use T for the `B * MAX_CLUSTERS` cluster slots and P for the patches of a cluster.
"""

import numpy as np
import torch
from torch import Tensor

from clonespot.models.matching.alignment import PATCH_SIZE, Patches, mean_square
from clonespot.models.matching.clustering import MAX_CLUSTERS, Clusters
from clonespot.models.matching.correspondences import MATCH_FEATURE_NAMES, compute_shift_features
from clonespot.models.ops.geometry import compute_linear_part, project_points
from clonespot.models.ops.image_batch import ImageBatch
from clonespot.models.ops.tensors import to_numpy

NEIGHBOR_RADIUS = 40  # proposals with an endpoint this close compete for one region
_SURROUNDING_SPAN = np.arange(-35, 36, 7, dtype=np.float32)

_PATCH_MEASURE_NAMES = (
    "log_error",
    "log_error_without_gain",
    "log_error_per_variance",
    "log_error_per_cornerness",
    "log_texture_energy",
    "texture_correlation",
    "abs_log_texture_ratio",
    "flat_fraction",
)
PHOTOMETRIC_FEATURE_NAMES = tuple(
    f"{statistic}_{name}" for name in _PATCH_MEASURE_NAMES for statistic in ("min", "mean", "max")
)
GEOMETRY_FEATURE_NAMES = (
    "is_mirrored",
    "log_scale_change",
    "log_rotation",
    "log_rotation_off_axis",
    "log_skew",
    "log_shift_length",
    "log_shift_off_axis",
    "log_shift_off_grid",
)
SUPPORT_FEATURE_NAMES = (
    "log_inlier_count",
    "log_probability_sum",
    "log_max_probability",
    "log_mean_probability",
    "log_inlier_spread",
    "log_inlier_density",
    *(f"match_{name}" for name in MATCH_FEATURE_NAMES),
)
# A margin is a log error minus that of the proposal's own transform.
AMBIGUITY_FEATURE_NAMES = (
    "min_periodic_margin",
    "max_periodic_margin",
    "best_neighbor_margin",
    "neighbor_count",
)
SURROUNDING_FEATURE_NAMES = ("min_surrounding_flat_fraction", "max_surrounding_flat_fraction")
PROPOSAL_FEATURE_NAMES = (
    "is_integer_shift",
    *PHOTOMETRIC_FEATURE_NAMES,
    *GEOMETRY_FEATURE_NAMES,
    *SUPPORT_FEATURE_NAMES,
    *AMBIGUITY_FEATURE_NAMES,
    *SURROUNDING_FEATURE_NAMES,
)


def compute_photometric_features(patches: Patches, transforms: np.ndarray) -> np.ndarray:
    """Compare the patches under `transforms` `(T, 3, 3)`, down to their finest texture.

    Return `(T, len(PHOTOMETRIC_FEATURE_NAMES))`.
    """
    reference, warped = patches.reference, patches.sample_warped(transforms)
    error = mean_square(patches.compute_residual(warped)) + 0.05
    texture, warped_texture = _extract_texture(reference), _extract_texture(warped)
    energy, warped_energy = mean_square(texture), mean_square(warped_texture)
    dx, dy = patches.dx, patches.dy
    xx, yy, xy = mean_square(dx), mean_square(dy), (dx * dy).mean(-1)
    cornerness = ((xx + yy) / 2 - xy.hypot((xx - yy) / 2)).clamp(min=0)  # Shi-Tomasi
    columns = [
        error.log(),
        (mean_square(reference - warped) + 0.05).log(),
        (error / (patches.variance + 0.05)).log(),
        (error / (cornerness + 0.05)).log(),
        (energy + 0.05).log(),
        (texture * warped_texture).mean(-1) / (energy * warped_energy + 1e-3).sqrt(),
        ((energy + 0.05) / (warped_energy + 0.05)).log().abs(),
        (texture.abs() < 0.01).float().mean(-1),
    ]
    measures = to_numpy(torch.stack(columns))
    # Invalid patches duplicate valid ones, so they change neither the minimum nor the maximum.
    statistics = np.array([measures.min(2), patches.average(measures), measures.max(2)])
    return statistics.T.reshape(len(transforms), -1)


def compute_geometry_features(transforms: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return `(T, len(GEOMETRY_FEATURE_NAMES))` of `transforms` `(T, 3, 3)` at `centroids`."""
    conformal, anticonformal = compute_linear_part(transforms, centroids)
    mirrored = abs(anticonformal) > abs(conformal)
    pose, skew = np.where(mirrored, (anticonformal, conformal), (conformal, anticonformal))
    shift = project_points(transforms, centroids) - centroids
    length, off_grid, off_axis = compute_shift_features(shift, length_offset=1)
    angle, log_scale = np.angle(pose), np.log(abs(pose) + 1e-3)
    distortions = np.log(np.abs(np.array([log_scale, angle, np.sin(2 * angle), abs(skew)])) + 0.003)
    return np.array([mirrored, *distortions, length, off_axis, off_grid]).T


def compute_support_features(
    clusters: Clusters, patches: Patches, patch_indices: np.ndarray
) -> np.ndarray:
    """Return `(T, len(SUPPORT_FEATURE_NAMES))`: the number and the quality of the inliers.

    `patch_indices` `(T, P)` index the inliers at which the patches lie.
    """
    counts = clusters.counts.clip(1)
    slots = np.repeat(np.arange(len(counts)), clusters.counts)

    def sum_by_slot(values: np.ndarray) -> np.ndarray:
        return np.bincount(slots, values, len(counts))

    total, maximum = sum_by_slot(clusters.probabilities), np.zeros(len(counts), np.float32)
    np.maximum.at(maximum, slots, clusters.probabilities)
    centroids = (
        sum_by_slot(clusters.points.real) + 1j * sum_by_slot(clusters.points.imag)
    ) / counts
    variance = sum_by_slot(np.abs(clusters.points - centroids[slots]) ** 2) / counts
    columns = [counts, total, maximum, total / counts]
    columns += [np.sqrt(variance) + 1, counts / (variance + 20)]
    match_features = patches.average(clusters.features[patch_indices].transpose(2, 0, 1))
    return np.concatenate([np.log(np.array(columns) + 1e-4), match_features]).T


def compute_ambiguity_features(
    patches: Patches, transforms: np.ndarray, valid: np.ndarray
) -> np.ndarray:
    """Measure whether the image has other equally good matches, as a periodic pattern has.

    The alternatives are each of `transforms` `(T, 3, 3)` applied twice, its inverse, and the
    neighboring `valid` `(T,)` proposals. Return `(T, len(AMBIGUITY_FEATURE_NAMES))`.
    """
    errors = patches.compute_errors(transforms, transforms @ transforms, np.linalg.pinv(transforms))
    error, twice, inverse = patches.average(np.log(errors / (to_numpy(patches.variance) + 1)))
    ends = np.array([patches.centroids, project_points(transforms, patches.centroids)])
    ends = ends.reshape(2, -1, MAX_CLUSTERS)
    distances = np.abs(ends[:, None, :, :, None] - ends[None, :, :, None, :])
    valid = valid.reshape(-1, 1, MAX_CLUSTERS)
    is_neighbor = (distances.min((0, 1)) < NEIGHBOR_RADIUS) & valid
    others = np.where(np.eye(MAX_CLUSTERS, dtype=bool), 1.0, error.reshape(valid.shape))
    best_neighbor = np.where(is_neighbor, others, 1.0).min(2).ravel()
    columns = [np.minimum(twice, inverse), np.maximum(twice, inverse), best_neighbor]
    return np.array([*(column - error for column in columns), is_neighbor.sum(2).ravel()]).T


def compute_surrounding_features(
    luma: ImageBatch, transforms: np.ndarray, centroids: np.ndarray
) -> np.ndarray:
    """Return `(T, len(SURROUNDING_FEATURE_NAMES))`. Exactly flat areas indicate graphics."""
    ends = np.column_stack([centroids, project_points(transforms, centroids)]).round()
    grid = (_SURROUNDING_SPAN + 1j * _SURROUNDING_SPAN[:, None]).ravel()
    points = (ends[..., None] + grid).reshape(len(luma), -1, len(grid))
    x, y = luma.to_tensor(np.array([points.real, points.imag], np.float32))
    is_flat = luma.sample(x, y, "nearest") == luma.sample(x + 1, y + 1, "nearest")
    return np.sort(to_numpy(is_flat.float().mean(2)).reshape(-1, 2), 1)


def _extract_texture(patches: Tensor) -> Tensor:
    """Return the mixed derivative, which is zero for smooth shading and axis-aligned edges."""
    return patches.unflatten(-1, (PATCH_SIZE, PATCH_SIZE)).diff(dim=-1).diff(dim=-2).flatten(-2)
