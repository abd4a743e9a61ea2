import numpy as np
import pytest

from clonespot.models.matching.affine import AffineFitter
from clonespot.models.ops.geometry import project_points
from tests.support.correspondences import (
    build_correspondences,
    build_similarity,
    generate_inliers,
    generate_outliers,
)


def fit_from_first_matches(matches, count=5):
    """Return the homography and the inliers `(2, M)` fitted from the first `count` matches."""
    fields = matches.points0, matches.points1, matches.pose, matches.mirrored, matches.step
    match_count = matches.valid.shape[1]
    fitter = AffineFitter(*(field[0].numpy() for field in fields), np.ones(match_count, "f"))
    transform, inliers = fitter.fit(0, np.arange(min(count, match_count)))
    return transform, np.isin(np.arange(2 * match_count), inliers).reshape(2, -1)


@pytest.mark.parametrize(
    "transform",
    [
        build_similarity(300 + 40j),
        build_similarity(400, degrees=50, scale=1.5),
        build_similarity(500 + 300j, degrees=-20, mirrored=True),
        build_similarity(300 + 40j) @ np.diag([1.06, 0.97, 1]),
    ],
    ids=["shift", "similarity", "mirror", "stretch"],
)
def test_fit_recovers_the_transform_and_rejects_outliers(transform):
    rng = np.random.default_rng(0)
    true_matches = generate_inliers(rng, transform, 100 + 100j, 40, noise=0.2)

    fitted, inliers = fit_from_first_matches(
        build_correspondences(true_matches, generate_outliers(rng, 200))
    )

    points = true_matches[0]
    assert abs(project_points(fitted, points) - project_points(transform, points)).max() < 0.5
    assert inliers[0].tolist() == [True] * 40 + [False] * 200
    assert not inliers[1].any()


def test_reversed_matches_are_backward_inliers():
    rng, transform = np.random.default_rng(0), build_similarity(200, degrees=70, scale=1.2)
    target_center = project_points(transform, np.array(100 + 100j))
    forward = generate_inliers(rng, transform, 100 + 100j, 10)
    backward = generate_inliers(rng, np.linalg.inv(transform), target_center, 10)

    _, inliers = fit_from_first_matches(build_correspondences(forward, backward))

    assert inliers.tolist() == [[True] * 10 + [False] * 10, [False] * 10 + [True] * 10]


def test_single_match_yields_its_own_pose():
    transform = build_similarity(200 + 50j, degrees=30, scale=1.4)
    matches = build_correspondences(generate_inliers(np.random.default_rng(0), transform, 90, 1))

    np.testing.assert_allclose(fit_from_first_matches(matches)[0], transform, atol=1e-3)
