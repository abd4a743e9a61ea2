"""How closely two aligned regions agree, in each frequency band.

Between a copy and its source only compression noise remains, which is fine-grained. Similar
genuine objects also differ at coarser scales, by small local displacements and in local contrast.
"""

from itertools import pairwise

import cv2
import numpy as np

from clonespot.models.ops.crop_features import CROP_CHANNEL_NAMES

BAND_SIGMAS = (0.7, 1.4, 2.8)  # each band ends at one of these Gaussians
FLOW_BAND, FLOW_WINDOW = 1, (11, 11)
NOISE_FLOOR = 0.02

_BAND_MEASURE_NAMES = (
    "log_energy",
    "log_residual",
    "log_gain_deviation",
    "correlation",
    "ring_correlation",
    "max_displaced_correlation",
    "min_displaced_correlation",
)
SIMILARITY_FEATURE_NAMES = (
    *(f"band{band}_{name}" for band in range(len(BAND_SIGMAS)) for name in _BAND_MEASURE_NAMES),
    "flow_residual_fraction",
    "log_flow_magnitude",
    "log_isotropy",
    "chroma_correlation",
    "log_shading_difference",
    "log_shading_deviation",
)


def compute_similarity_features(crop_pair: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `(len(SIMILARITY_FEATURE_NAMES),)` of `crop_pair` `(h, w, C)` in uint8 `mask`."""
    is_comparable = (crop_pair[..., CROP_CHANNEL_NAMES.index("flags")] > 0).view(np.uint8)
    interior = cv2.erode(mask, np.ones((5, 5)))
    interior = interior if 4 * interior.sum() > mask.sum() else mask
    ring = cv2.dilate(mask, np.ones((23, 23))) - cv2.dilate(mask, np.ones((7, 7)))
    ring *= is_comparable

    colors = [crop_pair[..., start : start + 3].astype(np.float32) for start in (0, 3)]
    luma = cv2.merge([cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in colors])
    levels = [luma, *(cv2.GaussianBlur(luma, (0, 0), sigma) for sigma in BAND_SIGMAS)]
    bands = [cv2.split(fine - coarse) for fine, coarse in pairwise(levels)]
    features = []
    for (band, warped), sigma in zip(bands, BAND_SIGMAS, strict=True):
        features += _compare_band(band, warped, sigma, interior, ring)
    features += _measure_flow(bands[FLOW_BAND][0], bands[FLOW_BAND][1], interior)

    chroma = (rgb[..., 0] - rgb[..., 2] for rgb in colors)
    band, warped = (cv2.blur(plane, (3, 3)) - cv2.blur(plane, (11, 11)) for plane in chroma)
    features.append(_correlate_planes(band, warped, interior))
    mean, deviation = cv2.meanStdDev(levels[-1][..., 0] - levels[-1][..., 1], mask=interior)
    return np.append(features, np.log([abs(mean.item()) + 0.2, deviation.item() + 0.1]))


def _compare_band(
    band: np.ndarray, warped: np.ndarray, sigma: float, interior: np.ndarray, ring: np.ndarray
) -> list[float]:
    """Return the `_BAND_MEASURE_NAMES`. Local normalization keeps one edge from dominating."""
    window = (2 * round(2 * sigma) + 5,) * 2
    energy, warped_energy, residual = (
        abs(cv2.blur(plane * plane, window)) + NOISE_FLOOR
        for plane in (band, warped, band - warped)
    )
    band, warped = band / np.sqrt(energy), warped / np.sqrt(warped_energy)
    # An edge or a stripe correlates as well when displaced along itself.
    step = round(1 + 1.5 * sigma)
    displaced = [
        _correlate_planes(band, np.roll(warped, shift, (0, 1)), interior)
        for shift in ((0, step), (step, 0), (step, step), (step, -step))
    ]
    gain_deviation = cv2.meanStdDev(np.log(energy / warped_energy), mask=interior)[1].item()
    return [
        _average_plane(np.log(energy + warped_energy), interior),
        _average_plane(np.log(residual), interior),
        np.log(gain_deviation + 0.02),
        _correlate_planes(band, warped, interior),
        _correlate_planes(band, warped, ring),
        max(displaced),
        min(displaced),
    ]


def _measure_flow(band: np.ndarray, warped: np.ndarray, interior: np.ndarray) -> list[float]:
    """Fit Lucas-Kanade flow to the residual, which it explains only between distinct objects."""
    dy, dx = np.gradient((band + warped) / 2)
    residual = band - warped
    xx, xy, yy, xr, yr, rr = (
        cv2.blur(a * b, FLOW_WINDOW)
        for a, b in ((dx, dx), (dx, dy), (dy, dy), (dx, residual), (dy, residual), (residual,) * 2)
    )
    trace = abs(xx + yy) + np.float32(NOISE_FLOOR / 10)
    xx, yy = xx + 0.01 * trace, yy + 0.01 * trace
    determinant = np.maximum(xx * yy - xy * xy, 1e-4 * trace * trace)
    flow_x, flow_y = (yy * xr - xy * yr) / determinant, (xx * yr - xy * xr) / determinant
    explained = abs(flow_x * xr + flow_y * yr)
    return [
        _average_plane(explained / (abs(rr) + NOISE_FLOOR / 10), interior),
        np.log(
            _average_plane(explained, interior) / (_average_plane(trace, interior) + 1e-6) + 1e-4
        ),
        _average_plane(np.log(determinant / (trace * trace)), interior),
    ]


def _correlate_planes(a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> float:
    """Return the Fisher transform of the normalized correlation in `mask`, or 0 if it is empty."""
    norms = cv2.norm(a, cv2.NORM_L2, mask) * cv2.norm(b, cv2.NORM_L2, mask)
    return float(
        np.arctanh(0.998 * _average_plane(a * b, mask) * cv2.countNonZero(mask) / (norms + 1e-3))
    )


def _average_plane(plane: np.ndarray, mask: np.ndarray) -> float:
    return cv2.mean(plane, mask)[0]
