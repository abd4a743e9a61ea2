"""Detect noise or compression so strong that it hides an image's fine texture."""

import cv2
import numpy as np

MIN_NOISE_SIGMA = 7.0
MIN_BLOCKINESS = 1.4  # a typical JPEG reaches it at a quality of about 40
JPEG_BLOCK_SIZE = 8
SMOOTH_QUANTILE = 0.1  # noise is measured in the smoothest blocks, where there is no texture
MAX_STEP = 8  # gray levels; a larger step between pixels is an edge of the content
_SECOND_DERIVATIVE = np.array([1, -2, 1], np.float32)
_MEAN_RESPONSE = 6 * np.sqrt(2 / np.pi)  # of the separable filter, to noise of unit deviation


def is_degraded(plane: np.ndarray) -> bool:
    """Return whether uint8 `plane` `(H, W)`, of at least one block, is noisy or blocky."""
    height, width = (size - size % JPEG_BLOCK_SIZE for size in plane.shape)
    plane = np.ascontiguousarray(plane[:height, :width])
    return measure_blockiness(plane) > MIN_BLOCKINESS or estimate_noise(plane) > MIN_NOISE_SIGMA


def estimate_noise(plane: np.ndarray) -> float:
    """Return the noise's standard deviation, by Immerkær's method."""
    response = cv2.sepFilter2D(plane, cv2.CV_16S, _SECOND_DERIVATIVE, _SECOND_DERIVATIVE)
    scale = 1 / JPEG_BLOCK_SIZE
    means = cv2.resize(cv2.convertScaleAbs(response), None, None, scale, scale, cv2.INTER_AREA)
    return float(np.quantile(means, SMOOTH_QUANTILE) / _MEAN_RESPONSE)


def measure_blockiness(plane: np.ndarray) -> float:
    """Return the mean step across JPEG's block boundaries, relative to that inside the blocks."""
    rows = plane[::5].astype(np.int16)
    steps = abs(np.diff(rows, append=rows[:, -1:])).clip(max=MAX_STEP).mean(0, np.float32)
    by_phase = steps.reshape(-1, JPEG_BLOCK_SIZE).mean(0) + 0.3
    return float(by_phase[-1] / by_phase[:-1].mean())
