"""Train the matcher: the descriptor and the scorers of keypoint matches and clusters."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from clonespot.models.layers import MLP
from clonespot.models.matching.descriptor import Spectra
from clonespot.models.matching.features import PROPOSAL_FEATURE_NAMES
from clonespot.models.matching.keypoints import detect_keypoints
from clonespot.models.matching.matcher import Matcher
from clonespot.models.ops.image_batch import ImageBatch
from clonespot.training.budget import Budget
from clonespot.training.data.photos import Photo
from clonespot.training.data.shards import make_records
from clonespot.training.run import Run
from clonespot.training.stages.labels import draw_sample, get_full_crop, label_proposal
from clonespot.training.synthesis.samples import generate_sample

TEMPERATURE = 0.04
FEATURE_NOISE = 0.05  # as a fraction of each feature's deviation
PAIRS_PER_PASTE = 24
NEGATIVES_PER_SAMPLE = 384
MAX_POSITIVE_SCALE_RATIO = 1.185  # slightly less than one pyramid level


def train_match_scorer(run: Run, model: Matcher, budget: Budget) -> None:
    generate = partial(_generate_match_examples, model)
    table = np.concatenate(run.generate_shards("matches", generate, budget.sample_count))
    _fit_scorer(run, "match-scorer", model.match_scorer, table, budget.step_count)


def train_proposal_scorer(run: Run, model: Matcher, budget: Budget) -> None:
    generate = partial(_generate_proposal_examples, model)
    table = np.concatenate(run.generate_shards("proposals", generate, budget.sample_count))
    _fit_scorer(run, "proposal-scorer", model.proposal_scorer, table, budget.step_count)


def train_descriptor(run: Run, model: Matcher, budget: Budget) -> None:
    """Train with a contrastive loss, with negatives from the same and from other images."""
    shards = run.generate_shards("keypoints", _generate_keypoint_examples, budget.sample_count)
    table = np.concatenate(shards)
    rows_by_sample = np.split(np.arange(len(table)), np.flatnonzero(table["first"])[1:])

    def compute_loss(rng: Generator) -> Tensor:
        rows = [table[rows_by_sample[i]] for i in rng.integers(len(rows_by_sample), size=8)]
        batch = np.concatenate(rows)
        descriptors = model.descriptor(
            run.to_tensor(batch["harmonics"]), run.to_tensor(batch["tone"])
        )
        anchors = np.flatnonzero(batch["anchor"])
        similarity = descriptors[run.to_tensor(anchors)] @ descriptors.T / TEMPERATURE
        # The same point on another pyramid level or in another copy is not a negative.
        origin, sample_indices = batch["origin"], batch["first"].cumsum()
        is_same_point = np.abs(origin[anchors, None] - origin) < 4
        is_same_point &= sample_indices[anchors, None] == sample_indices
        is_same_point[np.arange(len(anchors)), anchors + 1] = False
        similarity = similarity.masked_fill(run.to_tensor(is_same_point), -torch.inf)
        anchor_losses = functional.cross_entropy(
            similarity, run.to_tensor(anchors + 1), reduction="none"
        )
        # log1p limits the influence of positives that cannot be matched.
        return torch.log1p(anchor_losses).sum() / max(len(anchors), 1)

    run.fit("descriptor", model.descriptor, compute_loss, budget.step_count, 5e-3)


def _fit_scorer(run: Run, name: str, scorer: MLP, table: np.ndarray, step_count: int) -> None:
    features, labels = run.to_tensor(table["features"]), run.to_tensor(table["is_copy"]).float()
    noise_scale = FEATURE_NOISE * features.std(0)

    def compute_loss(rng: Generator) -> Tensor:
        rows = run.to_tensor(rng.integers(len(table), size=1024))
        noise = run.to_tensor(rng.standard_normal((len(rows), len(noise_scale)), np.float32))
        logits = scorer(features[rows] + noise_scale * noise)[:, 0]
        return functional.binary_cross_entropy_with_logits(logits, labels[rows])

    run.fit(name, scorer, compute_loss, step_count, 3e-3, weight_decay=0.5)


def _generate_keypoint_examples(photos: Sequence[Photo], rng: Generator) -> np.ndarray:
    """Return anchors, each followed by its positive in the source, then random negatives."""
    sample = generate_sample(photos, 4, rng)
    pixels = ImageBatch.from_images([sample.to_tensor()])
    detected = detect_keypoints(pixels, pixels.to_luma())
    spectra = Spectra.from_keypoints(detected)
    position, keypoint_step, kind, harmonics, tone = (
        field[detected.valid[0]].numpy()
        for field in (
            detected.position,
            detected.step,
            detected.kind,
            spectra.harmonics,
            spectra.tone,
        )
    )
    layer, origin = sample.get_layer_and_origin(position)
    _, neighbor_origin = sample.get_layer_and_origin(position + 3)
    step = keypoint_step * np.abs(neighbor_origin - origin) / 3  # in the source's pixels
    untouched = np.flatnonzero(layer == 0)
    pairs = []
    for paste in np.unique(layer[layer > 0]):
        pasted = rng.permutation(np.flatnonzero(layer == paste))[: 5 * PAIRS_PER_PASTE, None]
        displacement, ratio = (
            origin[pasted] - origin[untouched],
            step[pasted] / keypoint_step[untouched],
        )
        is_positive = kind[pasted] == kind[untouched]
        is_positive &= abs(displacement) < 1.2 * step[pasted]
        is_positive &= (ratio > 1 / MAX_POSITIVE_SCALE_RATIO) & (ratio < MAX_POSITIVE_SCALE_RATIO)
        rows, columns = (indices[:PAIRS_PER_PASTE] for indices in np.nonzero(is_positive))
        pairs.append(np.column_stack([pasted[rows, 0], untouched[columns]]).ravel())
    selected = np.concatenate([*pairs, rng.permutation(len(position))[:NEGATIVES_PER_SAMPLE]])
    index = np.arange(len(selected))
    return make_records(
        harmonics=harmonics[selected],
        tone=tone[selected],
        origin=origin[selected],
        anchor=(index < sum(map(len, pairs))) & (index % 2 == 0),
        first=index == 0,
    )


def _generate_match_examples(model: Matcher, photos: Sequence[Photo], rng: Generator) -> np.ndarray:
    """Return the features and labels of a subsample of the matches in one sample."""
    sample = generate_sample(photos, int(rng.integers(4)), rng)
    pixels = ImageBatch.from_images([sample.to_tensor()])
    matches = model.find_correspondences(pixels, pixels.to_luma())
    points0, points1, features = (
        field[matches.valid].numpy()
        for field in (matches.points0, matches.points1, matches.features)
    )
    is_true_match = sample.is_copy(points0, points1)
    # Subsample large copies: a few of their matches suffice, while small copies need all.
    paste = np.maximum(
        sample.get_layer_and_origin(points0)[0], sample.get_layer_and_origin(points1)[0]
    )
    keep_probability = np.where(
        is_true_match, 10 / np.bincount(paste, is_true_match).clip(1)[paste], 0.2
    )
    kept = rng.random(len(is_true_match)) < keep_probability
    return make_records(features=features[kept], is_copy=is_true_match[kept])


def _generate_proposal_examples(
    model: Matcher, photos: Sequence[Photo], rng: Generator
) -> np.ndarray:
    sample = draw_sample(photos, [0, 1, 1, 2, 3], rng)
    labelled = [
        (proposal.features, label)
        for proposal in model.match_crops([get_full_crop(sample)])[0]
        if (label := label_proposal(sample, proposal)) != "pattern"
    ]
    features = np.array([features for features, _ in labelled], np.float32)
    return make_records(
        features=features.reshape(-1, len(PROPOSAL_FEATURE_NAMES)),
        is_copy=np.array([label != "unrelated" for _, label in labelled], bool),
    )
