"""Draw a contact sheet of a model's worst cases."""

from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from clonespot.evaluation.datasets import Sample
from clonespot.evaluation.detector import Detector
from clonespot.evaluation.ground_truth import RoleMasks
from clonespot.evaluation.plots import escape_label
from clonespot.evaluation.protocols import merge_findings
from clonespot.evaluation.runner import predict_sample
from clonespot.evaluation.summary import SampleResult
from clonespot.media.decode import Pixels, read_pixels

MAX_ROWS = 6
THUMBNAIL_SIZE = 400  # pixels on the longer side


def draw_worst_cases(detector: Detector, results: list[SampleResult], path: Path) -> None:
    """Draw the forgeries with the lowest F1 beside the authentic images with the highest score."""
    forged = [result for result in results if result.sample.forged]
    forged.sort(key=lambda result: (result.f1 or 0, result.score))
    authentic = [result for result in results if not result.sample.forged]
    authentic.sort(key=lambda result: -result.score)
    columns = [column[:MAX_ROWS] for column in (forged, authentic) if column]
    row_count, column_count = max(map(len, columns), default=1), max(1, len(columns))
    figure = Figure((7 * column_count, 2.8 * row_count + 0.5), layout="constrained")
    figure.suptitle(
        f"{escape_label(detector.label)}\nground truth, then prediction: red target, green source"
    )
    for column_index, column in enumerate(columns):
        for row_index, result in enumerate(column):
            subplot_index = row_index * column_count + column_index + 1
            axes = figure.add_subplot(row_count, column_count, subplot_index)
            axes.imshow(_draw_case(detector, result.sample))
            axes.set_title(_format_caption(result), fontsize="small")
            axes.set_axis_off()
    figure.savefig(path)


def _format_caption(result: SampleResult) -> str:
    label = "forged" if result.sample.forged else "authentic"
    f1 = "" if result.f1 is None else f", F1 {result.f1:.2f}"
    return f"{escape_label(result.sample.path.name)}\n{label}, score {result.score:.2f}{f1}"


def _draw_case(detector: Detector, sample: Sample) -> np.ndarray:
    """Return thumbnails of the ground truth and of the prediction, side by side."""
    prediction, truth = predict_sample(detector, sample)
    predicted = merge_findings(prediction.findings, prediction.shape)
    pixels = read_pixels(sample.path, THUMBNAIL_SIZE**2)
    return np.hstack([_draw_thumbnail(pixels, masks) for masks in (truth, predicted)])


def _draw_thumbnail(pixels: Pixels, masks: RoleMasks | None) -> np.ndarray:
    height, width = pixels.shape[:2]
    scale = THUMBNAIL_SIZE / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    thumbnail = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
    if masks:
        source, target = (
            cv2.resize(mask * np.uint8(255), size, interpolation=cv2.INTER_AREA) > 0
            for mask in (masks.source, masks.target)
        )
        tinted = thumbnail // 2 + np.uint8(127) * np.dstack([target, source, target & source])
        thumbnail = np.where((source | target)[..., None], tinted, thumbnail)
    return np.pad(thumbnail, ((0, 0), (4, 4), (0, 0)), constant_values=255)
