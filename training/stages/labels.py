"""Draw the samples that the stages train on, and label what the models find in them."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from clonespot.models.matching.matcher import PATCH_COUNT, Crop
from clonespot.models.matching.proposals import Proposal
from clonespot.models.ops.geometry import project_points
from clonespot.models.ops.views import View
from clonespot.training.data.photos import Photo
from clonespot.training.synthesis.ground_truth import SyntheticSample
from clonespot.training.synthesis.samples import generate_sample

UNEDITED_FRACTION = 0.12  # real uploads, with the JPEG grid and the noise that they came with


def draw_sample(
    photos: Sequence[Photo], paste_counts: Sequence[int], rng: Generator
) -> SyntheticSample:
    """Return a sample with one of `paste_counts`, or sometimes a photo as it is."""
    if rng.random() < UNEDITED_FRACTION:
        return SyntheticSample.from_pixels(photos[int(rng.integers(len(photos)))].read_pixels())
    return generate_sample(photos, int(rng.choice(paste_counts)), rng)


def get_full_crop(sample: SyntheticSample) -> Crop:
    return Crop(0, View(0, 0, *sample.size), sample.pixels)


def label_proposal(sample: SyntheticSample, proposal: Proposal) -> str:
    points = proposal.points[:PATCH_COUNT]
    return label_copy(sample, points, project_points(proposal.transform, points))


def label_copy(sample: SyntheticSample, points0: np.ndarray, points1: np.ndarray) -> str:
    """Return the class of the corresponding points, or "unrelated" unless they are copies.

    Repeated letters count as unrelated, so the screen clears text. Callers leave "pattern" out of
    training: a tile is an exact copy, but nothing is gained by finding it.
    """
    if sample.is_copy(points0, points1).mean() < 0.5:
        return "unrelated"
    return sample.classify_pair(points0, points1)


def get_target_side(sample: SyntheticSample, points0: np.ndarray, points1: np.ndarray) -> int:
    """Return the side, 0 or 1, that is a concealed paste, or -1 if neither or both are."""
    is_copy = sample.is_concealed_copy(points0, points1)
    pasted = [
        2 * (sample.get_layer_and_origin(points[is_copy])[0] > 0).sum() > is_copy.sum()
        for points in (points0, points1)
    ]
    return pasted.index(True) if sum(pasted) == 1 else -1
