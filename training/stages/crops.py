"""Training crops for the mask decoder and Mani-Det, taken around the matcher's proposals."""

from collections.abc import Iterator, Sequence
from functools import partial

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from clonespot.models.localization.region_growing import Alignment, convert_to_luma, grow_regions
from clonespot.models.localization.warping import STRIDE, CropRequest, Window, warp_crop_pair
from clonespot.models.matching.matcher import Matcher
from clonespot.models.matching.proposals import Proposal
from clonespot.models.ops.crop_features import CROP_CHANNEL_COUNT, compute_crop_features
from clonespot.models.ops.geometry import is_plausible, project_points
from clonespot.training.data.photos import Photo
from clonespot.training.data.shards import make_records
from clonespot.training.run import Run
from clonespot.training.stages.labels import (
    draw_sample,
    get_full_crop,
    get_target_side,
    label_proposal,
)
from clonespot.training.synthesis.samples import SyntheticSample

CROP_SIZE = 128
BATCH_SIZE = 16


class CropDataset:
    """Pairs of crops, one around each side of a proposal."""

    def __init__(self, run: Run, shards: list[np.ndarray]) -> None:
        self.run = run
        self.rows = [row for shard in shards for row in shard["sides"]]
        self.target = np.concatenate([shard["target"] for shard in shards])
        self.is_copy = np.concatenate([shard["is_copy"] for shard in shards])

    def load_batch(
        self, rows: np.ndarray, sides: np.ndarray, rng: Generator
    ) -> tuple[Tensor, Tensor]:
        """Return features and ground-truth masks, with the same flips and channel swap."""
        crops = self.run.to_tensor(
            np.stack([self.rows[r][s] for r, s in zip(rows, sides, strict=True)])
        )
        crops = crops.flip([axis for axis in (1, 2) if rng.random() < (0.2, 0.5)[axis - 1]])
        if rng.random() < 0.2:
            crops = crops.transpose(1, 2)
        if rng.random() < 0.3:
            crops = crops[..., [2, 1, 0, 5, 4, 3, 6, 7]]
        return compute_crop_features(crops), crops[..., CROP_CHANNEL_COUNT].float()


def generate_crop_shards(
    run: Run, name: str, matcher: Matcher, sample_count: int
) -> list[np.ndarray]:
    return run.generate_shards(name, partial(_generate_crop_examples, matcher), sample_count)


def _generate_crop_examples(
    matcher: Matcher, photos: Sequence[Photo], rng: Generator
) -> np.ndarray:
    """Return crop pairs around a subsample of the proposals in one sample."""
    sample = draw_sample(photos, [0, 3, 4, 5, 6], rng)
    luma = convert_to_luma(sample.pixels, torch.device("cpu"))
    sides, targets, labels = [], [], []
    for proposal, is_copy in _select_proposals(matcher, sample, rng):
        alignment = Alignment.from_proposal(proposal)
        if not proposal.is_dense:
            (alignment,) = grow_regions([luma], [alignment])
        transform, is_integer_shift, points = alignment
        if not is_plausible(transform, points):
            continue
        inverse = np.linalg.inv(transform)
        for center in _select_crop_centers(sample, transform, points, rng):
            ends = (transform, center), (inverse, project_points(transform, center))
            sides.append([_extract_crop(sample, t, is_integer_shift, c, rng) for t, c in ends])
            targets.append(get_target_side(sample, points, project_points(transform, points)))
            labels.append(is_copy)
    shape = -1, 2, CROP_SIZE, CROP_SIZE, CROP_CHANNEL_COUNT + 1
    return make_records(
        sides=np.array(sides, np.uint8).reshape(shape),
        target=np.array(targets, np.int8),
        is_copy=np.array(labels, bool),
    )


def _select_proposals(
    matcher: Matcher, sample: SyntheticSample, rng: Generator
) -> Iterator[tuple[Proposal, bool]]:
    """Yield informative proposals, and whether each is a copy."""
    crops = [get_full_crop(sample)]
    proposals = matcher.match_crops(crops)[0] + matcher.search_translations(crops)[0]
    seen_layers: set[frozenset[int]] = set()
    negative_count = 0
    for proposal in sorted(proposals, key=lambda proposal: -proposal.logit):
        label = label_proposal(sample, proposal)
        if label == "unrelated":  # those with high logits are the most informative
            probability = np.exp(min(0, 0.7 * (proposal.logit + 3))) / (1 + negative_count)
        else:
            point = proposal.points[:1]
            ends = np.append(point, project_points(proposal.transform, point))
            layers = frozenset(sample.get_layer_and_origin(ends)[0].tolist())
            probability = 0.1 if layers in seen_layers else min(1, 4 / (1 + len(seen_layers)))
            seen_layers.add(layers)
        if label != "pattern" and rng.random() < probability:
            negative_count += label == "unrelated"
            yield proposal, label != "unrelated"


def _select_crop_centers(
    sample: SyntheticSample, transform: np.ndarray, points: np.ndarray, rng: Generator
) -> np.ndarray:
    """Return `(crop_count, 1)` centers. A large copy gives one on its boundary and one inside."""
    points0 = Window.from_points(points, 24, sample.layer.shape).get_positions()[::4, ::4]
    is_copy = sample.is_copy(points0, project_points(transform, points0)).astype(np.uint8)
    if is_copy.sum() < 200:
        return rng.choice(points, (1 + (len(points) > 80), 1))
    boundary = points0[is_copy > cv2.erode(is_copy, np.ones((11, 11)), borderValue=(0,))]
    regions = [boundary, points0[is_copy > 0]] if is_copy.sum() > 600 else [boundary]
    return np.array([rng.choice(region, 1) for region in regions])


def _extract_crop(
    sample: SyntheticSample,
    transform: np.ndarray,
    is_integer_shift: bool,
    center: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """Return the aligned views around `center`, with the ground truth as the last plane."""
    corner = np.array([center[0].real, center[0].imag]) - CROP_SIZE / 2 + rng.uniform(-24, 32, 2)
    max_corner = np.subtract(sample.layer.shape[::-1], CROP_SIZE - STRIDE + 1).clip(0)
    left, top = (corner.clip(0, max_corner) // STRIDE * STRIDE).astype(int)
    window = Window(left, top, CROP_SIZE, CROP_SIZE)
    points0 = window.get_positions()
    mask = sample.is_copy(points0, project_points(transform, points0))
    crop_pair = warp_crop_pair(CropRequest(sample.pixels, transform, is_integer_shift, window))
    return np.dstack([crop_pair, mask])
