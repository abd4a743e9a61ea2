"""Projective geometry. Points are complex (x + iy), and transforms are 3x3 homographies."""

import cv2
import numpy as np

MIN_DEPTH = 1e-3  # keeps points beyond a homography's horizon finite


def project_points(transforms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply one transform `(3, 3)` to `points` of any shape, or `(N, 3, 3)` to `(N, ...)`.

    The result has the shape and the dtype of `points`.
    """
    shape = (3, 3, *transforms.shape[:-2], *(1,) * (points.ndim - transforms.ndim + 2))
    h = transforms.reshape(-1, 9).T.reshape(shape).astype(points.real.dtype)
    x, y = points.real, points.imag
    depth = np.maximum(h[2, 0] * x + h[2, 1] * y + h[2, 2], MIN_DEPTH)
    projected = np.empty(points.shape, points.dtype)
    projected.real = (h[0, 0] * x + h[0, 1] * y + h[0, 2]) / depth
    projected.imag = (h[1, 0] * x + h[1, 1] * y + h[1, 2]) / depth
    return projected


def compute_linear_part(
    transforms: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Linearize `transforms` `(N, 3, 3)` at `points` `(N,)`, or one transform at one point.

    Return the conformal and anticonformal parts (u, v), each `(N,)`: an offset z from the point
    maps to `u * z + v * conj(z)`. The transform is mirrored if |v| > |u|.
    """
    center, right, below = project_points(transforms, np.add.outer(points, np.array([0, 1, 1j]))).T
    dx, dy = right - center, below - center
    return (dx - 1j * dy) / 2, (dx + 1j * dy) / 2


def compute_area_ratio(transform: np.ndarray, point: np.ndarray) -> float:
    """Return the factor by which `transform` `(3, 3)` scales areas at the scalar `point`."""
    conformal, anticonformal = compute_linear_part(transform, point)
    return float(abs(abs(conformal) ** 2 - abs(anticonformal) ** 2))


def is_plausible(transforms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return `(N,)`: whether each transform `(N, 3, 3)` could map its `points` `(N, P)` to a clone.

    Both singular values must lie between 0.25 and 4, and some point must move more than 8 pixels.
    """
    conformal, anticonformal = np.abs(compute_linear_part(transforms, points.mean(-1)))
    displacement = np.abs(project_points(transforms, points) - points).max(-1)
    min_scale, max_scale = abs(conformal - anticonformal), conformal + anticonformal
    return np.asarray((min_scale > 0.25) & (max_scale < 4) & (displacement > 8))


def is_inside(points: np.ndarray, shape: tuple[int, ...], margin: float = 0) -> np.ndarray:
    """Return, in the shape of `points`, which lie at least `margin` inside `shape` `(H, W)`."""
    x, y = points.real, points.imag
    return np.asarray(
        (x >= margin) & (y >= margin) & (x <= shape[1] - 1 - margin) & (y <= shape[0] - 1 - margin)
    )


def sample_plane(plane: np.ndarray, points: np.ndarray, interpolation: int) -> np.ndarray:
    """Sample `plane` `(H, W, ...)` at `points`, to `(*points.shape, ...)`.

    The border is replicated. `interpolation` is an OpenCV flag.
    """
    shape = *points.shape, *plane.shape[2:]
    if not points.size:
        return np.zeros(shape, plane.dtype)
    coordinates = np.ascontiguousarray(points, np.complex64).view(np.float32)
    grid = coordinates.reshape(-1, points.shape[-1], 2)
    values = cv2.remap(plane, grid, None, interpolation, borderMode=cv2.BORDER_REPLICATE)
    return np.reshape(values, shape)
