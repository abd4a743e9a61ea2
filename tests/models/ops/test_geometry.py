import cv2
import numpy as np
import pytest

from clonespot.models.ops.geometry import (
    compute_area_ratio,
    compute_linear_part,
    is_inside,
    is_plausible,
    project_points,
    sample_plane,
)


def build_affine(a=1, b=0, x=0, c=0, d=1, y=0):
    return np.array([[a, b, x], [c, d, y], [0, 0, 1]], float)


def generate_homographies_and_points(seed):
    rng = np.random.default_rng(seed)
    sigma = np.array([[0.2, 0.2, 50], [0.2, 0.2, 50], [1e-4, 1e-4, 0]])
    points = rng.uniform(0, 300, (4, 9)) + 1j * rng.uniform(0, 300, (4, 9))
    return np.eye(3) + rng.normal(size=(4, 3, 3)) * sigma, points


def test_project_points_divides_by_depth():
    transform = np.array([[2, 0, 10], [0, 3, -4], [0.1, 0, 1]])

    projected = project_points(transform, np.array([0, 10 + 4j], np.complex64))

    assert projected.dtype == np.complex64
    np.testing.assert_allclose(projected, [10 - 4j, 15 + 4j])


def test_project_points_is_finite_on_the_horizon():
    transform = np.array([[1, 0, 0], [0, 1, 0], [-0.5, 0, 1]])

    assert np.isfinite(project_points(transform, np.array([2 + 1j, 9 + 1j]))).all()


@pytest.mark.parametrize("seed", range(3))
def test_inverse_transform_restores_points(seed):
    transforms, points = generate_homographies_and_points(seed)

    restored = project_points(np.linalg.inv(transforms), project_points(transforms, points))

    np.testing.assert_allclose(restored, points)


@pytest.mark.parametrize(
    ("transform", "expected_parts", "expected_area_ratio"),
    [
        (build_affine(x=5, y=7), (1, 0), 1),
        (build_affine(a=0, b=-2, c=2, d=0), (2j, 0), 4),
        (build_affine(a=-1), (0, -1), 1),
        (build_affine(a=3), (2, 1), 3),
    ],
    ids=["shift", "rotation and scale", "mirror", "stretch"],
)
def test_linear_part_and_area_ratio(transform, expected_parts, expected_area_ratio):
    point = np.array(20 + 30j)

    assert compute_linear_part(transform, point) == pytest.approx(expected_parts)
    assert compute_area_ratio(transform, point) == pytest.approx(expected_area_ratio)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (build_affine(x=9), True),
        (build_affine(a=-1), True),
        (build_affine(x=7), False),
        (build_affine(a=0.2, x=90), False),
        (build_affine(a=4.5), False),
    ],
    ids=["shift", "mirror", "near identity", "collapsed", "overscaled"],
)
def test_is_plausible(transform, expected):
    assert is_plausible(transform, np.array([10 + 10j, 20 + 15j])) == expected


def test_is_inside_includes_the_last_pixel_and_applies_the_margin():
    points = np.array([0, 19 + 9j, 19.5 + 9j, 9 + 19j, 2 + 2j])

    assert is_inside(points, (10, 20)).tolist() == [True, True, False, False, True]
    assert is_inside(points, (10, 20), margin=2).tolist() == [False] * 4 + [True]


def test_sample_plane_interpolates_and_replicates_the_border():
    plane = np.array([[0, 10], [20, 30]], np.float32)

    values = sample_plane(plane, np.array([0.5, 0.5 + 0.5j, 9 + 9j]), cv2.INTER_LINEAR)

    assert values.tolist() == [5, 15, 30]
    assert sample_plane(plane, np.zeros(0, complex), cv2.INTER_LINEAR).shape == (0,)
