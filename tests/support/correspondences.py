"""Synthetic correspondences with known transforms."""

import numpy as np
import torch

from clonespot.models.matching.correspondences import MATCH_FEATURE_NAMES, Correspondences
from clonespot.models.ops.geometry import compute_linear_part, project_points


def build_similarity(shift, degrees=0, scale=1, mirrored=False):
    """Return the homography of z -> pose * z + shift, with z conjugated if `mirrored`."""
    pose = scale * np.exp(1j * np.radians(degrees))
    columns = np.array([pose, pose * (-1j if mirrored else 1j), shift])
    return np.array([columns.real, columns.imag, [0, 0, 1]])


def generate_inliers(rng, transform, center, count, noise=0.0):
    """Return (points0, points1, pose, mirrored) of matches within 30 pixels of `center`."""
    points0 = center + rng.uniform(-30, 30, (count, 2)) @ [1, 1j]
    points1 = project_points(transform, points0) + rng.normal(0, noise, (count, 2)) @ [1, 1j]
    conformal, anticonformal = compute_linear_part(transform, np.array(center, complex))
    mirrored = abs(anticonformal) > abs(conformal)
    pose = anticonformal if mirrored else conformal
    return points0, points1, np.full(count, pose), np.full(count, mirrored)


def generate_outliers(rng, count):
    points0, points1 = rng.uniform(0, 800, (2, count, 2)) @ [1, 1j]
    return points0, points1, np.exp(2j * np.pi * rng.random(count)), rng.random(count) < 0.5


def build_correspondences(*groups):
    """Concatenate groups of matches into the `Correspondences` of one image."""
    points0, points1, pose, mirrored = (
        torch.tensor(np.concatenate(field))[None] for field in zip(*groups, strict=True)
    )
    return Correspondences(
        valid=torch.ones_like(mirrored),
        points0=points0.cfloat(),
        points1=points1.cfloat(),
        pose=pose.cfloat(),
        mirrored=mirrored,
        step=torch.ones(mirrored.shape),
        features=torch.zeros(*mirrored.shape, len(MATCH_FEATURE_NAMES)),
    )
