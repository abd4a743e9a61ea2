"""Run a screen, a localizer or both through the production pipeline, and keep the raw outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO, Protocol, Self, runtime_checkable

import cv2
import numpy as np

from clonespot.evaluation.ground_truth import MAX_DATASET_PIXELS
from clonespot.media.decode import fit_size
from clonespot.models import loading
from clonespot.models.stages import Finding, Localizer, Mask, Pixels, Repetition, Screen
from clonespot.pipeline.pipeline import AnalysisOptions, Pipeline
from clonespot.settings import Settings

MIN_HEATMAP_SCORE = 0.01  # lower scores fall into the lowest bins of the pixel ROC anyway


@runtime_checkable
class HeatmapLocalizer(Localizer, Protocol):
    def localize_with_heatmap(
        self, pixels: Pixels, threshold: float
    ) -> tuple[float, list[Finding], np.ndarray]:
        """Return the result of `localize`, and a score for every pixel."""


@dataclass(frozen=True)
class Prediction:
    shape: tuple[int, ...]  # (height, width) of the masks and the heatmap
    score: float
    forged: bool
    findings: list[Finding]
    heatmap: np.ndarray | None  # per-pixel scores; None without a localizer
    model_seconds: float

    def resize_to(self, shape: tuple[int, ...]) -> Self:
        """Return this prediction for the same image at the resolution `shape`."""
        if shape == self.shape:
            return self

        def resize_mask(mask: Mask) -> Mask:
            return np.asarray(cv2.resize(mask * np.uint8(255), shape[::-1])) > 127

        findings = [
            replace(item, source=resize_mask(item.source), target=resize_mask(item.target))
            for item in self.findings
        ]
        heatmap = None if self.heatmap is None else cv2.resize(self.heatmap, shape[::-1])
        return replace(self, shape=shape, findings=findings, heatmap=heatmap)


class _HeatmapRecorder:
    """A localizer that delegates to `localizer` and keeps the heatmap of the latest call."""

    def __init__(self, localizer: HeatmapLocalizer) -> None:
        self.label, self.max_pixels = localizer.label, localizer.max_pixels
        self.heatmap: np.ndarray | None = None
        self._localizer = localizer

    def localize(
        self, pixels: Pixels, threshold: float, leads: str = ""
    ) -> tuple[float, list[Finding]]:
        score, findings, self.heatmap = self._localizer.localize_with_heatmap(pixels, threshold)
        return score, findings


class Detector:
    """The system under evaluation. Not thread-safe."""

    def __init__(
        self, screen: Screen | None, localizer: Localizer | None, threshold: float
    ) -> None:
        self.label = " + ".join(model.label for model in (screen, localizer) if model)
        self._localizer: Localizer | None = (
            _HeatmapRecorder(localizer) if isinstance(localizer, HeatmapLocalizer) else localizer
        )
        self._pipeline = Pipeline(screen, self._localizer)
        self._options = AnalysisOptions(threshold)

    @classmethod
    def load(cls, model: str | None, settings: Settings) -> Self:
        """Load `model`, a name or a weights file, alone; if None, both stages from `settings`."""
        if model is None:
            pipeline = Pipeline.load(settings)
            return cls(pipeline.screen_model, pipeline.localizer_model, settings.threshold)
        if loading.get_stage(model) == "screen":
            return cls(loading.load_screen(model, settings.device), None, settings.threshold)
        return cls(None, loading.load_localizer(model, settings.device), settings.threshold)

    def predict(self, file: IO[bytes]) -> Prediction:
        """Return masks at the image's native resolution, whichever resolution the models read."""
        trace = self._pipeline.trace_image(file, self._options)
        assert trace.pixels is not None and trace.native_size
        shape, seconds = fit_size(trace.native_size, MAX_DATASET_PIXELS)[::-1], trace.model_seconds
        if not self._localizer:
            assert trace.screening
            score, suspect = trace.screening.score, trace.screening.suspect
            return Prediction(shape, score, suspect, [], None, seconds)
        if not trace.localization:
            return Prediction(shape, 0.0, False, [], np.zeros(shape, np.float32), seconds)
        score, findings = trace.localization[0], _filter_findings(trace.localization[1])
        if isinstance(self._localizer, _HeatmapRecorder):
            heatmap = self._localizer.heatmap
        else:
            heatmap = _build_heatmap(self._localizer, trace.pixels, score, findings)
        input_shape = trace.pixels.shape[:2]
        prediction = Prediction(input_shape, score, bool(findings), findings, heatmap, seconds)
        return prediction.resize_to(shape)


def _filter_findings(outputs: Sequence[Finding | Repetition]) -> list[Finding]:
    """Visible repetition is not a detection, so it counts in no metric."""
    return [output for output in outputs if isinstance(output, Finding)]


def _build_heatmap(
    localizer: Localizer, pixels: Pixels, score: float, findings: list[Finding]
) -> np.ndarray:
    """Give each pixel its clone's score. Without `findings`, use the clones below the threshold."""
    if not findings and score > MIN_HEATMAP_SCORE:
        findings = _filter_findings(localizer.localize(pixels, MIN_HEATMAP_SCORE)[1])
    heatmap = np.zeros(pixels.shape[:2], np.float32)
    for finding in reversed(findings):
        heatmap[finding.source | finding.target] = finding.score
    return heatmap
