"""Cluster the correspondences that agree on one transform, by greedy weighted voting.

Voting is sequential and sparse, so it runs on the host, in Numba, whatever the device.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import boolean, complex64, float32, int64, njit, types
from torch import Tensor

from clonespot.models.matching.affine import POSE_TOLERANCE, AffineFitter
from clonespot.models.matching.correspondences import Correspondences
from clonespot.models.ops.cpu.simd import compile_kernel, input_array
from clonespot.models.ops.tensors import to_numpy_all

MAX_CLUSTERS = 12
# Voting repeats to refill the slots of duplicate clusters, until an image has this many.
MAX_ROUNDS, SUFFICIENT_CLUSTERS = 3, 10
MAX_VOTERS = 320
VOTING_RADIUS = 90.0  # one match's pose predicts little at a greater distance
MIN_VOTE = 0.01


@dataclass(frozen=True)
class Clusters:
    """`MAX_CLUSTERS` slots per image, concatenated. A slot with a count of 0 is empty."""

    transforms: np.ndarray  # (B * MAX_CLUSTERS, 3, 3), from the smaller region to the larger
    counts: np.ndarray  # (B * MAX_CLUSTERS,) inliers per slot
    # One row per inlier, sorted by slot and then by descending weight:
    points: np.ndarray  # positions in the smaller region
    probabilities: np.ndarray
    features: np.ndarray


class _ImageMatches(NamedTuple):
    """The valid matches of one image, each field `(M,)`."""

    points0: np.ndarray
    points1: np.ndarray
    pose: np.ndarray
    mirrored: np.ndarray
    step: np.ndarray
    probabilities: np.ndarray


def cluster_correspondences(matches: Correspondences, probabilities: Tensor) -> Clusters:
    """Cluster `matches`. `probabilities` `(B, M)` is that of a true match, and 0 for padding."""
    valid, features, *fields = to_numpy_all(
        matches.valid,
        matches.features,
        matches.points0,
        matches.points1,
        matches.pose,
        matches.mirrored,
        matches.step,
        probabilities,
    )
    transforms = np.tile(np.eye(3), (len(valid) * MAX_CLUSTERS, 1, 1))
    slots, members, directions = ([np.zeros(0, dtype)] for dtype in (int, int, bool))
    for image, indices in enumerate(map(np.flatnonzero, valid)):
        clusters = _cluster_image(_ImageMatches(*(field[image][indices] for field in fields)))
        for slot, (transform, inliers) in enumerate(clusters, image * MAX_CLUSTERS):
            transforms[slot] = transform
            slots.append(np.full(len(inliers), slot))
            members.append(indices[inliers % len(indices)])
            directions.append(inliers >= len(indices))
    slot_of_inlier, match, is_backward = map(np.concatenate, (slots, members, directions))
    rows = slot_of_inlier // MAX_CLUSTERS, match
    points0, points1, _, _, step, probability = (field[rows] for field in fields)

    area_ratio = np.abs(np.linalg.det(transforms))
    shrinks = (area_ratio > 0.05) & (area_ratio < 0.9)
    transforms[shrinks] = np.linalg.inv(transforms[shrinks])
    points = np.where(is_backward != shrinks[slot_of_inlier], points1, points0)
    order = np.lexsort((-np.sqrt(probability) / step, slot_of_inlier))
    counts = np.bincount(slot_of_inlier, minlength=len(transforms))
    return Clusters(transforms, counts, points[order], probability[order], features[rows][order])


def _cluster_image(matches: _ImageMatches) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each cluster's transform and inliers, as `AffineFitter.fit` does."""
    fitter = AffineFitter(*matches)
    clusters: list[tuple[np.ndarray, np.ndarray]] = []
    is_assigned = np.zeros(len(matches.pose), bool)
    ranking = np.argsort(-matches.probabilities)
    for _ in range(MAX_ROUNDS):
        voters = ranking[~is_assigned[ranking]][:MAX_VOTERS]
        agreement = _compute_agreement(*(field[voters] for field in matches[:-1]))
        free_slots = MAX_CLUSTERS - len(clusters)
        weights = np.sqrt(matches.probabilities[voters])
        seeds, choices = _select_seeds(agreement, weights, free_slots)
        for index, seed in enumerate(voters[seeds].tolist()):
            # A large clone yields many seeds. Its first cluster contains the others' seeds.
            if not is_assigned[seed]:
                initial_inliers = np.sort(voters[choices == index])
                transform, inliers = fitter.fit(seed, initial_inliers)
                clusters.append((transform, inliers))
                is_assigned[inliers % len(is_assigned)] = is_assigned[initial_inliers] = True
        if len(seeds) < free_slots or len(clusters) >= SUFFICIENT_CLUSTERS:
            break
    return clusters


@njit(inline="always")
def _square_magnitude(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@compile_kernel(
    boolean[:, ::1],
    *[input_array(complex64, 1)] * 3,
    input_array(boolean, 1),
    input_array(float32, 1),
)
def _compute_agreement(
    points0: np.ndarray,
    points1: np.ndarray,
    pose: np.ndarray,
    mirrored: np.ndarray,
    step: np.ndarray,
) -> np.ndarray:
    """Return `(V, V)`: whether the row's match is predicted by the pose of the column's."""
    agreement = np.empty((len(pose), len(pose)), np.bool_)
    for b in range(len(pose)):
        b0, b1, b_pose, b_mirrored, b_step = points0[b], points1[b], pose[b], mirrored[b], step[b]
        for a in range(len(pose)):  # free of branches, so that it is vectorized
            a_pose, chirality = pose[a], np.float32(-1) if mirrored[a] else np.float32(1)
            offset0, offset1 = b0 - points0[a], b1 - points1[a]
            x, y = offset0.real, chirality * offset0.imag
            dx = a_pose.real * x - a_pose.imag * y - offset1.real
            dy = a_pose.real * y + a_pose.imag * x - offset1.imag
            tolerance = np.float32(1.5) * b_step + np.float32(0.2) * np.sqrt(
                _square_magnitude(offset0)
            )
            agreement[b, a] = (
                (
                    max(_square_magnitude(offset0), _square_magnitude(offset1))
                    < np.float32(VOTING_RADIUS**2)
                )
                & (dx * dx + dy * dy < tolerance * tolerance)
                & (
                    _square_magnitude(b_pose - a_pose)
                    < np.float32(POSE_TOLERANCE**2) * _square_magnitude(a_pose)
                )
                & (mirrored[a] == b_mirrored)
            )
    return agreement


@compile_kernel(
    types.UniTuple(int64[::1], 2), input_array(boolean, 2), input_array(float32, 1), int64
)
def _select_seeds(
    agreement: np.ndarray, weights: np.ndarray, max_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Greedily select up to `max_count` seeds, while one has `MIN_VOTE`. Each voter votes once.

    Return the seeds `(K,)`, and for each voter `(V,)` the index of its seed in them, or -1.
    """
    votes = np.zeros(len(weights))
    choices, seeds = np.empty(len(weights), np.int64), np.empty(max_count, np.int64)
    for b in range(len(weights)):
        choices[b], weight = -1, np.float64(weights[b])
        for a in range(len(weights)):
            votes[a] += weight if agreement[b, a] else 0.0
    for count in range(max_count):
        seed, best_score, max_vote = -1, 0.0, 0.0
        for a in range(len(weights)):
            if choices[a] < 0:
                max_vote = max(max_vote, votes[a])
                score = votes[a] * np.sqrt(weights[a])
                if score > best_score:
                    seed, best_score = a, score
        if max_vote < MIN_VOTE or seed < 0:
            return seeds[:count], choices
        seeds[count] = seed
        for b in range(len(weights)):
            if agreement[b, seed] and choices[b] < 0:
                choices[b] = count
                for a in range(len(weights)):
                    votes[a] -= weights[b] if agreement[b, a] else 0.0
    return seeds, choices
