"""Score one prediction against its ground truth, by the protocols of BusterNet's section 5."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import cv2
import numpy as np

from clonespot.evaluation.detector import Prediction
from clonespot.evaluation.ground_truth import RoleMasks
from clonespot.models.stages import Finding, Mask

SCORE_BIN_COUNT = 1000
CHANCE_CONFIDENCE = 0.5
BAND_PIXELS = 2**20  # counted at a time: the bin indices of a whole image take 8 bytes a pixel


class RoleOutcome(StrEnum):
    """Whether a prediction distinguishes the source from the target."""

    MISS = "miss"
    OPT_OUT = "opt_out"
    WRONG = "wrong"
    CORRECT = "correct"


@dataclass(frozen=True)
class ConfusionCounts:
    """A ratio with a denominator of zero is 0."""

    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0

    @classmethod
    def from_masks(cls, predicted: np.ndarray, actual: np.ndarray) -> Self:
        masks = predicted & actual, predicted & ~actual, ~predicted & actual
        return cls(*(int(np.count_nonzero(mask)) for mask in masks))

    def __add__(self, other: "ConfusionCounts") -> "ConfusionCounts":
        return ConfusionCounts(
            self.true_positives + other.true_positives,
            self.false_positives + other.false_positives,
            self.false_negatives + other.false_negatives,
        )

    @property
    def precision(self) -> float:
        return self.true_positives / max(1, self.true_positives + self.false_positives)

    @property
    def recall(self) -> float:
        return self.true_positives / max(1, self.true_positives + self.false_negatives)

    @property
    def f1(self) -> float:
        error_count = self.false_positives + self.false_negatives
        return 2 * self.true_positives / max(1, 2 * self.true_positives + error_count)


@dataclass(frozen=True)
class PixelScore:
    counts: ConfusionCounts
    histograms: np.ndarray  # (2, SCORE_BIN_COUNT): the scores of pristine and of cloned pixels
    role_outcome: RoleOutcome | None  # None if the ground truth has no roles


def merge_findings(findings: list[Finding], shape: tuple[int, ...]) -> RoleMasks:
    """Return the union of `findings`. As in a mask file, a target takes precedence."""
    source, target = np.zeros((2, *shape[:2]), bool)
    for finding in findings:
        source |= finding.source
        target |= finding.target
    return RoleMasks(source & ~target, target)


def score_pixels(prediction: Prediction, truth: RoleMasks) -> PixelScore:
    """If `truth` has a target but no source, predicted sources are not false positives."""
    assert prediction.heatmap is not None
    predicted = merge_findings(prediction.findings, truth.target.shape)
    is_target_only = truth.target.any() and not truth.source.any()
    counts, histograms = ConfusionCounts(), np.zeros(2 * SCORE_BIN_COUNT, int)
    height, width = truth.target.shape
    band_height = max(1, BAND_PIXELS // width)
    for top in range(0, height, band_height):
        band = slice(top, top + band_height)
        actual = truth.source[band] | truth.target[band]
        positives, scores = predicted.target[band], prediction.heatmap[band]
        if is_target_only:
            scores = scores * ~predicted.source[band]
        else:
            positives = positives | predicted.source[band]
        counts += ConfusionCounts.from_masks(positives, actual)
        bins = (scores * SCORE_BIN_COUNT).astype(np.int32).clip(0, SCORE_BIN_COUNT - 1)
        bins = bins + SCORE_BIN_COUNT * actual
        histograms += np.bincount(bins.ravel(), minlength=len(histograms))
    outcome = _score_roles(prediction.findings, predicted, truth) if truth.has_roles else None
    return PixelScore(counts, histograms.reshape(2, -1), outcome)


def _score_roles(findings: list[Finding], predicted: RoleMasks, truth: RoleMasks) -> RoleOutcome:
    """Section 5.5: each connected component takes the majority class of its pixels."""
    cloned = predicted.cloned
    if not cloned.any():
        return RoleOutcome.MISS
    components = np.asarray(cv2.connectedComponents(cloned.view(np.uint8))[1][cloned], np.int32)
    target_votes = np.bincount(components, predicted.target[cloned])
    target = np.zeros_like(cloned)
    target[cloned] = (target_votes > np.bincount(components) / 2)[components]
    source = cloned & ~target
    at_chance = all(finding.direction_confidence <= CHANCE_CONFIDENCE for finding in findings)
    if at_chance or not (source.any() and target.any()):
        return RoleOutcome.OPT_OUT
    is_correct = _has_majority(target, source, within=truth.target & ~truth.source)
    if truth.source.any():
        is_correct &= _has_majority(source, target, within=truth.source & ~truth.target)
    else:  # without this, labeling nearly every pixel as the target would count as correct
        is_correct &= _has_majority(truth.target, ~truth.target, within=target)
    return RoleOutcome.CORRECT if is_correct else RoleOutcome.WRONG


def _has_majority(correct: Mask, incorrect: Mask, *, within: Mask) -> bool:
    return bool(np.count_nonzero(correct & within) > np.count_nonzero(incorrect & within))
