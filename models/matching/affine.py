"""Fit an affine transform to the inliers of a seed match, by regularized least squares."""

import numpy as np
from numba import boolean, complex64, float32, float64, int64, njit

from clonespot.models.ops.cpu.simd import compile_kernel, input_array

POSE_TOLERANCE = 0.45  # relative to the magnitude of the seed's pose
POSE_PRIOR_WEIGHT = 20
SKEW_PENALTIES = (3000.0, 300.0, 100.0)  # one per iteration: from a similarity towards affine


class AffineFitter:
    """Holds each of an image's M matches twice, forward and then backward, with its weight."""

    def __init__(
        self,
        points0: np.ndarray,
        points1: np.ndarray,
        pose: np.ndarray,
        mirrored: np.ndarray,
        step: np.ndarray,
        probabilities: np.ndarray,
    ) -> None:
        """Each argument is `(M,)`, as in `Correspondences`. `probabilities` weight the matches."""
        inverse = np.where(mirrored, pose, pose.conj()) / (pose.real**2 + pose.imag**2)
        weights = np.sqrt(probabilities) / step**2 + np.float32(1e-9)
        self._arrays = [
            np.concatenate(pair)
            for pair in (
                (points0, points1),
                (points1, points0),
                (pose, inverse),
                (mirrored, mirrored),
                (step, step),
                (weights, weights),
            )
        ]

    def fit(self, seed: int, initial_inliers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Alternate between fitting and selecting inliers, from the matches `initial_inliers`.

        Return the transform `(3, 3)` and the sorted indices of its inliers. The index M + i stands
        for match i in the backward direction.
        """
        transform = np.eye(3)
        return transform, _fit_seed(*self._arrays, seed, initial_inliers, transform)


@njit(error_model="numpy")
def _solve_least_squares(
    points0: np.ndarray,
    points1: np.ndarray,
    weights: np.ndarray,
    inliers: np.ndarray,
    chirality: float,
    prior_pose: complex,
    skew_penalty: float,
) -> tuple[complex, complex, complex, complex]:
    """Fit `w = pose * z + skew * conj(z)`, regularized towards `prior_pose` and no skew.

    z and w are offsets from the centroids, with z conjugated if `chirality` is -1. Return the pose,
    the skew and both centroids.
    """
    total, max_weight, centroid0, centroid1 = 0.0, 0.0, 0j, 0j
    for index in inliers:
        weight = np.float64(weights[index])
        total, max_weight = total + weight, max(max_weight, weight)
        centroid0 += weight * points0[index]
        centroid1 += weight * points1[index]
    centroid0, centroid1 = centroid0 * (1 / total), centroid1 * (1 / total)
    spread, zz, zw, conjugate_zw = 0.0, 0j, 0j, 0j
    for index in inliers:
        weight, offset = weights[index] / max_weight, points0[index] - centroid0
        z, w = complex(offset.real, chirality * offset.imag), points1[index] - centroid1
        spread += weight * (z.real**2 + z.imag**2)
        zz += weight * z * z
        zw += weight * z * w
        conjugate_zw += weight * z.conjugate() * w
    pose = (conjugate_zw + POSE_PRIOR_WEIGHT * prior_pose) * (1 / (spread + POSE_PRIOR_WEIGHT))
    return pose, (zw - pose * zz) * (1 / (spread + skew_penalty)), centroid0, centroid1


@compile_kernel(
    int64[::1],
    *[input_array(complex64, 1)] * 3,
    input_array(boolean, 1),
    *[input_array(float32, 1)] * 2,
    int64,
    int64[::1],
    float64[:, ::1],
)
def _fit_seed(
    points0: np.ndarray,
    points1: np.ndarray,
    poses: np.ndarray,
    mirrored: np.ndarray,
    steps: np.ndarray,
    weights: np.ndarray,
    seed: int,
    inliers: np.ndarray,
    transform: np.ndarray,
) -> np.ndarray:
    match_count, chirality = len(poses) // 2, -1.0 if mirrored[seed] else 1.0
    seed_pose = poses[seed]
    max_difference = POSE_TOLERANCE**2 * (seed_pose.real**2 + seed_pose.imag**2)
    compatible, compatible_count = np.empty(len(poses), np.int64), 0
    for index in range(len(poses)):
        difference = poses[index] - seed_pose
        is_similar = difference.real**2 + difference.imag**2 < max_difference
        compatible[compatible_count] = index
        compatible_count += is_similar & (mirrored[index] == mirrored[seed])

    pose: complex = np.complex128(seed_pose)
    for iteration in range(len(SKEW_PENALTIES) + 1):
        skew_penalty = SKEW_PENALTIES[min(iteration, len(SKEW_PENALTIES) - 1)]
        pose, skew, centroid0, centroid1 = _solve_least_squares(
            points0, points1, weights, inliers, chirality, pose, skew_penalty
        )
        x_axis, y_axis = pose + skew, 1j * chirality * (pose - skew)
        shift = centroid1 - x_axis * centroid0.real - y_axis * centroid0.imag
        for column, value in enumerate((x_axis, y_axis, shift)):
            transform[0, column], transform[1, column] = value.real, value.imag
        if iteration == len(SKEW_PENALTIES):
            break
        selected, count = np.empty(compatible_count, np.int64), 0
        is_selected = np.zeros(match_count, np.bool_)
        for index in compatible[:compatible_count]:
            x, y = points0[index].real, points0[index].imag
            dx = x_axis.real * x + y_axis.real * y + shift.real - points1[index].real
            dy = x_axis.imag * x + y_axis.imag * y + shift.imag - points1[index].imag
            squared_error, tolerance = dx * dx + dy * dy, 1.2 * steps[index]
            if squared_error >= (tolerance + 5) ** 2:
                continue
            # The tolerance grows with the distance from the centroid, by up to 5 pixels.
            tolerance += 0.05 * np.sqrt((x - centroid0.real) ** 2 + (y - centroid0.imag) ** 2)
            # A reflection or a half turn fits a match in both directions; keep the forward one.
            if squared_error < tolerance**2 and not is_selected[index % match_count]:
                is_selected[index % match_count] = True
                selected[count] = index
                count += 1
        if count:
            inliers = selected[:count]
    return inliers
