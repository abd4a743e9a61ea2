"""Run a detector on datasets, with and without attacks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
from rich.progress import Progress

from clonespot.evaluation.attacks import ATTACKS
from clonespot.evaluation.datasets import Sample
from clonespot.evaluation.detector import Detector, Prediction
from clonespot.evaluation.ground_truth import MAX_DATASET_PIXELS, RoleMasks
from clonespot.evaluation.protocols import score_pixels
from clonespot.evaluation.summary import SampleResult, Summary, summarize_results
from clonespot.media.decode import read_pixels
from clonespot.media.errors import MediaError

COMBINED_DATASET_NAME = "(united)"


@dataclass
class Evaluation:
    """One model's results, keyed by dataset name and attack."""

    model_label: str
    results: dict[tuple[str, str | None], list[SampleResult]] = field(
        default_factory=lambda: defaultdict(list)
    )
    errors: dict[str, str] = field(default_factory=dict)  # the reason for each skipped path

    def list_unattacked_results(self) -> list[SampleResult]:
        groups = (results for (_, attack), results in self.results.items() if not attack)
        return [result for results in groups for result in results]

    def compute_summaries(self) -> Iterator[Summary]:
        for (dataset_name, attack), results in self.results.items():
            yield summarize_results(self.model_label, dataset_name, attack, results)
        if sum(attack is None for _, attack in self.results) > 1:
            results = self.list_unattacked_results()
            yield summarize_results(self.model_label, COMBINED_DATASET_NAME, None, results)


def run_evaluation(
    detector: Detector,
    datasets: dict[str, list[Sample]],
    attacks: Sequence[str],
    progress: Progress,
) -> Evaluation:
    """`attacks` are not applied to samples that their dataset has already post-processed."""
    evaluation = Evaluation(detector.label)
    tasks = [
        (dataset_name, sample, attack)
        for dataset_name, samples in datasets.items()
        for attack in (None, *attacks)
        for sample in samples
        if not (attack and sample.attack)
    ]
    for dataset_name, sample, attack in progress.track(tasks, description=detector.label):
        try:
            result = _evaluate_sample(detector, sample, attack)
        except (MediaError, OSError) as error:
            evaluation.errors[str(sample.path)] = str(error)
        else:
            evaluation.results[dataset_name, attack or sample.attack].append(result)
    return evaluation


def _evaluate_sample(detector: Detector, sample: Sample, attack: str | None) -> SampleResult:
    prediction, truth = predict_sample(detector, sample, attack)
    has_heatmap = prediction.heatmap is not None
    pixel_score = score_pixels(prediction, truth) if truth and has_heatmap else None
    return SampleResult(
        sample, prediction.score, prediction.forged, prediction.model_seconds, pixel_score
    )


def predict_sample(
    detector: Detector, sample: Sample, attack: str | None = None
) -> tuple[Prediction, RoleMasks | None]:
    """Return the prediction and the ground truth, if any, at the same resolution."""
    if attack:
        attacked_file, original_shape = _apply_attack(sample.path, attack)
        with attacked_file:
            prediction = detector.predict(attacked_file).resize_to(original_shape)
    else:
        with sample.path.open("rb") as file:
            prediction = detector.predict(file)
    shape = prediction.shape
    if not sample.forged:
        return prediction, RoleMasks(*np.zeros((2, *shape), bool))
    truth = sample.mask_files.read_masks(shape) if sample.mask_files else None
    if truth and not truth.cloned.any():
        raise MediaError("blank_mask", "its mask is empty; if it is not forged, use authentic/")
    return prediction, truth


def _apply_attack(path: Path, attack: str) -> tuple[IO[bytes], tuple[int, ...]]:
    """Return the attacked file and the original's shape, and free the original's pixels."""
    pixels = read_pixels(path, MAX_DATASET_PIXELS)
    return ATTACKS[attack](pixels), pixels.shape[:2]
