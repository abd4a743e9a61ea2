"""Aggregate per-image results into metrics. The models' field names are the keys of `--json`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from clonespot.evaluation.datasets import Sample
from clonespot.evaluation.protocols import ConfusionCounts, PixelScore, RoleOutcome

MIN_DETECTED_F1 = 0.5  # a forgery with a higher pixel F1 counts as correctly detected


@dataclass(frozen=True)
class SampleResult:
    """One model's result on one image."""

    sample: Sample
    score: float
    flagged: bool
    model_seconds: float
    pixel_score: PixelScore | None  # None for a screen, and for a forgery without a mask

    @property
    def f1(self) -> float | None:
        return self.pixel_score.counts.f1 if self.pixel_score and self.sample.forged else None


class PrecisionRecall(BaseModel):
    precision: float
    recall: float
    f1: float

    @classmethod
    def from_counts(cls, *counts: ConfusionCounts) -> Self:
        """Return the macro average of `counts`."""
        return cls(
            **{name: np.mean([getattr(item, name) for item in counts]) for name in cls.model_fields}
        )


class RocCurve(BaseModel):
    auc: float
    points: list[tuple[float, float]] = Field(exclude=True)

    @classmethod
    def from_histograms(cls, histograms: np.ndarray) -> Self | None:
        """`histograms` is `(2, N)`: counts of negatives and of positives by ascending score.

        Returns None if either class is empty.
        """
        if not histograms.any(1).all():
            return None
        counts_above = np.pad(histograms[:, ::-1].cumsum(1), ((0, 0), (1, 0)))
        false_positive_rates, true_positive_rates = counts_above / counts_above[:, -1:]
        return cls(
            auc=np.trapezoid(true_positive_rates, false_positive_rates),
            points=list(zip(false_positive_rates, true_positive_rates, strict=True)),
        )


class ImageMetrics(BaseModel):
    caught: int  # true positives
    false_alarms: int  # false positives
    accuracy: float
    scores: PrecisionRecall | None
    roc: RocCurve | None


class PixelMetrics(BaseModel):
    masks: int
    protocol_a: PrecisionRecall
    protocol_b: PrecisionRecall
    correctly_detected: int
    over_correctly_detected: PrecisionRecall | None
    roc: RocCurve | None


class Discernibility(BaseModel):
    """BusterNet's measure of how well the source is distinguished from the target."""

    miss: int
    opt_out: int
    opt_in: int
    correct: int
    overall_accuracy: float
    opt_in_accuracy: float | None


class Summary(BaseModel):
    model: str
    data_set: str
    attack: str | None
    forged: int
    authentic: int
    seconds_per_picture: float
    picture: ImageMetrics
    pixel: PixelMetrics | None
    discernibility: Discernibility | None


def summarize_results(
    model_label: str, dataset_name: str, attack: str | None, results: Sequence[SampleResult]
) -> Summary:
    forged_count = sum(result.sample.forged for result in results)
    return Summary(
        model=model_label,
        data_set=dataset_name,
        attack=attack,
        forged=forged_count,
        authentic=len(results) - forged_count,
        seconds_per_picture=float(np.mean([result.model_seconds for result in results])),
        picture=_compute_image_metrics(results),
        pixel=_compute_pixel_metrics(results),
        discernibility=_compute_discernibility(results),
    )


def _compute_image_metrics(results: Sequence[SampleResult]) -> ImageMetrics:
    flagged, forged = np.array([(result.flagged, result.sample.forged) for result in results]).T
    counts = ConfusionCounts.from_masks(flagged, forged)
    scores, ranks = np.unique([result.score for result in results], return_inverse=True)
    histograms = [np.bincount(ranks[mask], minlength=len(scores)) for mask in (~forged, forged)]
    return ImageMetrics(
        caught=counts.true_positives,
        false_alarms=counts.false_positives,
        accuracy=float(np.mean(flagged == forged)),
        scores=PrecisionRecall.from_counts(counts) if forged.any() else None,
        roc=RocCurve.from_histograms(np.array(histograms)),
    )


def _compute_pixel_metrics(results: Sequence[SampleResult]) -> PixelMetrics | None:
    """Protocol A pools the pixels of all images. Protocol B averages over the forgeries."""
    scores = [result.pixel_score for result in results if result.pixel_score]
    forgery_counts = [
        result.pixel_score.counts
        for result in results
        if result.pixel_score and result.sample.forged
    ]
    if not forgery_counts:
        return None
    detected = [counts for counts in forgery_counts if counts.f1 > MIN_DETECTED_F1]
    pooled_counts = sum((score.counts for score in scores), ConfusionCounts())
    return PixelMetrics(
        masks=len(forgery_counts),
        protocol_a=PrecisionRecall.from_counts(pooled_counts),
        protocol_b=PrecisionRecall.from_counts(*forgery_counts),
        correctly_detected=len(detected),
        over_correctly_detected=PrecisionRecall.from_counts(*detected) if detected else None,
        roc=RocCurve.from_histograms(np.sum([score.histograms for score in scores], axis=0)),
    )


def _compute_discernibility(results: Sequence[SampleResult]) -> Discernibility | None:
    scores = (result.pixel_score for result in results if result.pixel_score)
    outcome_counts = Counter(score.role_outcome for score in scores if score.role_outcome)
    if not outcome_counts:
        return None
    correct_count = outcome_counts[RoleOutcome.CORRECT]
    opt_in_count = correct_count + outcome_counts[RoleOutcome.WRONG]
    return Discernibility(
        miss=outcome_counts[RoleOutcome.MISS],
        opt_out=outcome_counts[RoleOutcome.OPT_OUT],
        opt_in=opt_in_count,
        correct=correct_count,
        overall_accuracy=correct_count / outcome_counts.total(),
        opt_in_accuracy=correct_count / opt_in_count if opt_in_count else None,
    )
