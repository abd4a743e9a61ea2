"""Match each keypoint within its own image, and estimate each match's relative pose."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from clonespot.models.matching.descriptor import (
    BRIGHTNESS,
    LOG_CONTRAST,
    TONE_NAMES,
    Spectra,
)
from clonespot.models.matching.keypoints import Keypoints
from clonespot.models.ops.knn import find_nearest_neighbors
from clonespot.models.ops.rings import ROTATIONS, correlate_rings
from clonespot.models.ops.scale_space import KIND_COUNT
from clonespot.models.ops.tensors import select_rows, squared_magnitude, to_device

MIN_DISTANCE = 12.0  # a closer neighbor is the same feature on another pyramid level
MAX_SCALE_RATIO = 3.3
# The last neighbor is only the reference of the ratio test. The search returns one more, which
# allows for a self-match.
NEIGHBOR_COUNT = 3
MAX_CORRESPONDENCES = 2500
SHIFT_FEATURE_NAMES = ("log_shift_length", "log_shift_off_grid", "log_shift_off_axis")
MATCH_FEATURE_NAMES = (
    "log_descriptor_distance",
    *(f"log_neighbor{rank}_distance" for rank in range(NEIGHBOR_COUNT)),
    "log_pose_error",
    "log_opposite_chirality_error",
    "min_log_contrast",
    "brightness",
    *(f"log_{name}_difference" for name in TONE_NAMES),
    "log_min_step",
    "abs_log_scale",
    "log_rotation_distance",
    "is_mirrored",
    *SHIFT_FEATURE_NAMES,
)

# Matches are oriented along this direction, to which no common shift is perpendicular.
_CANONICAL_DIRECTION = complex(np.exp(-1.1j))


@dataclass(frozen=True)
class Correspondences:
    """M slots per image, each field `(B, M)`. `valid` marks the slots that hold a match.

    An offset z from `points0` maps to `points1 + pose * z`, with z conjugated if `mirrored`.
    """

    valid: Tensor
    points0: Tensor
    points1: Tensor
    pose: Tensor  # complex: scale and rotation
    mirrored: Tensor
    step: Tensor  # that of the coarser keypoint
    features: Tensor  # (B, M, len(MATCH_FEATURE_NAMES))


def match_keypoints(keypoints: Keypoints, spectra: Spectra, descriptors: Tensor) -> Correspondences:
    """Return up to `MAX_CORRESPONDENCES` matches per image. `descriptors` is `(B * N, D)`."""
    neighbors, similarities = _find_neighbors(keypoints, spectra.tone[:, LOG_CONTRAST], descriptors)
    log_distances = (1.002 - similarities.clamp_(-1, 1)).log_()
    selected, valid = _select_distinctive_pairs(keypoints, neighbors, log_distances)
    query, neighbor = selected % len(descriptors), neighbors.take(selected)
    position, step = keypoints.position, keypoints.step
    swap = ((position.take(neighbor) - position.take(query)) * _CANONICAL_DIRECTION).real < 0
    ends = torch.stack([neighbor.where(swap, query), query.where(swap, neighbor)])

    (points0, points1), steps = position.take(ends), step.take(ends)
    tones = select_rows(spectra.tone, ends)
    rotation, mirrored, correlation, opposite_correlation = _estimate_relative_pose(
        spectra.harmonics, ends
    )
    scale = steps[1] / steps[0]
    columns = [  # in the order of MATCH_FEATURE_NAMES
        log_distances.take(selected),
        *(distances.take(query) for distances in log_distances),
        (1.0005 - correlation).log(),
        (1.0005 - opposite_correlation).log(),
        tones[..., LOG_CONTRAST].amin(0),
        tones[0, ..., BRIGHTNESS],
        *((tones[0] - tones[1]).abs() + 0.01).log().unbind(2),
        steps.amin(0).log(),
        scale.log().abs(),
        (squared_magnitude(rotation - 1).sqrt() + 0.05).log(),
        mirrored,
        *compute_shift_features(points1 - points0),
    ]
    features = torch.stack(columns).permute(1, 2, 0)
    return Correspondences(
        valid, points0, points1, rotation * scale, mirrored, steps.amax(0), features
    )


def compute_shift_features[Array: (Tensor, np.ndarray)](
    shift: Array, length_offset: float = 0
) -> list[Array]:
    """Return the columns `SHIFT_FEATURE_NAMES`, each in the shape of the complex `shift`.

    They are its length, its distance from the 8-pixel JPEG grid (compression alone can make two
    blocks identical), and its distance from the nearer axis.
    """
    xp: ModuleType = torch if isinstance(shift, Tensor) else np
    x, y = shift.real, shift.imag
    off_grid = xp.hypot(x - 8 * (x / 8).round(), y - 8 * (y / 8).round())
    distances = xp.hypot(x, y) + length_offset, off_grid + 0.2, xp.minimum(abs(x), abs(y)) + 0.5
    return list(map(xp.log, distances))


def _find_neighbors(
    keypoints: Keypoints, contrast: Tensor, descriptors: Tensor
) -> tuple[Tensor, Tensor]:
    """Return neighbor indices and similarities `(NEIGHBOR_COUNT, B * N)`, self-matches last."""
    kind = keypoints.kind.view_as(keypoints.valid).where(keypoints.valid, KIND_COUNT)
    # A copy has about the contrast of its source, so the search is limited to similar contrasts.
    neighbors, similarities = find_nearest_neighbors(descriptors, kind, KIND_COUNT, contrast)
    shift = select_rows(keypoints.position, neighbors) - keypoints.position
    is_self = squared_magnitude(shift) < MIN_DISTANCE**2
    similarities = torch.where(is_self, similarities[-1], similarities)
    other_count = (~is_self).cumsum(0)
    rank = torch.arange(len(is_self), device=is_self.device)[:, None]
    rank = torch.where(is_self, other_count[-1] + rank - other_count, other_count - 1)
    return (
        neighbors.scatter(0, rank, neighbors)[:NEIGHBOR_COUNT],
        similarities.scatter(0, rank, similarities)[:NEIGHBOR_COUNT],
    )


def _select_distinctive_pairs(
    keypoints: Keypoints, neighbors: Tensor, log_distances: Tensor
) -> tuple[Tensor, Tensor]:
    """Rank pairs by a ratio test. Return flat indices into `neighbors` `(B, M)`, and validity."""
    batch_size, slot_count = keypoints.valid.shape
    position, step = keypoints.position, keypoints.step
    neighbor_step = select_rows(step, neighbors[:-1])
    shift = select_rows(position, neighbors[:-1]) - position
    max_step = step.maximum(neighbor_step)
    usable = max_step < MAX_SCALE_RATIO * step.minimum(neighbor_step)
    usable &= squared_magnitude(shift) >= (4 * max_step).clamp_(min=MIN_DISTANCE).square_()
    scores = (0.6 * log_distances[-1] - log_distances[:-1]).where(usable, -torch.inf)
    scores = scores.view(-1, batch_size, slot_count).transpose(0, 1).flatten(1)
    scores, selected = scores.topk(min(MAX_CORRESPONDENCES, scores.shape[1]))
    image_offsets = slot_count * torch.arange(batch_size, device=selected.device)[:, None]
    query = selected % slot_count + image_offsets
    selected = query + selected // slot_count * len(step)

    neighbor = neighbors.take(selected)
    keys, order = (query.minimum(neighbor) * len(step) + query.maximum(neighbor)).sort(stable=True)
    is_first = keys.diff(prepend=keys[:, :1] - 1) > 0  # mutual neighbors appear twice
    return selected.gather(1, order), is_first & scores.isfinite().gather(1, order)


def _estimate_relative_pose(
    harmonics: Tensor, ends: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Find the pose under which the rings of the keypoints `ends` `(2, B, M)` correlate best.

    Return, each `(B, M)`: the rotation as a unit complex number, whether it is mirrored, the
    correlation, and the best correlation of the opposite chirality.
    """
    peaks, angles, unrotated = correlate_rings(harmonics, ends)
    direct, reflected = peaks.clamp_(max=1)
    best = direct.maximum(reflected)
    # A round blob correlates at any angle, and most clones are not rotated.
    is_rotated = 1 - unrotated >= 1.3 * (1 - best) + 1e-4
    mirrored = is_rotated & (reflected > direct)
    angle = angles[1].where(mirrored, angles[0]) * is_rotated
    rotation = to_device(ROTATIONS, ends.device).take(angle)
    return rotation, mirrored, best, direct.where(mirrored, reflected)
