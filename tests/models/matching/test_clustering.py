import numpy as np
import pytest
import torch

from clonespot.models.matching.clustering import MAX_CLUSTERS, cluster_correspondences
from clonespot.models.ops.geometry import project_points
from tests.support.correspondences import (
    build_correspondences,
    build_similarity,
    generate_inliers,
    generate_outliers,
)


def cluster_with_probability(matches, probability):
    return cluster_correspondences(matches, torch.full(matches.valid.shape, probability))


@pytest.mark.parametrize("seed", range(3))
def test_each_transform_forms_one_cluster_among_outliers(seed):
    rng = np.random.default_rng(seed)
    transforms = build_similarity(300), build_similarity(90j, degrees=40, mirrored=True)
    centers = np.array([100 + 100j, 300 + 500j])
    matches = build_correspondences(
        generate_inliers(rng, transforms[0], centers[0], 50, noise=0.2),
        generate_inliers(rng, transforms[1], centers[1], 20, noise=0.2),
        generate_outliers(rng, 200),
    )

    clusters = cluster_with_probability(matches, 0.5)

    assert clusters.counts.shape == (MAX_CLUSTERS,)
    assert clusters.counts[:2].tolist() == [50, 20]
    assert clusters.counts[2:].max() <= 2
    np.testing.assert_allclose(
        project_points(clusters.transforms[:2], centers),
        project_points(np.array(transforms), centers),
        atol=0.3,
    )


def test_transform_maps_the_smaller_region_to_the_larger():
    transform = build_similarity(400, scale=0.5)
    true_matches = generate_inliers(np.random.default_rng(0), transform, 100 + 100j, 30)

    clusters = cluster_with_probability(build_correspondences(true_matches), 0.5)

    np.testing.assert_allclose(clusters.transforms[0], np.linalg.inv(transform), atol=1e-2)
    np.testing.assert_allclose(np.sort(clusters.points), np.sort(true_matches[1]), atol=1e-3)


def test_inliers_are_sorted_by_probability():
    rng = np.random.default_rng(0)
    matches = build_correspondences(generate_inliers(rng, build_similarity(300), 100 + 100j, 30))
    probabilities = rng.uniform(0.1, 1, 30).astype(np.float32)

    clusters = cluster_correspondences(matches, torch.tensor(probabilities)[None])

    assert clusters.probabilities.tolist() == sorted(probabilities, reverse=True)


def test_improbable_matches_form_no_cluster():
    matches = build_correspondences(generate_outliers(np.random.default_rng(0), 100))

    assert not cluster_with_probability(matches, 1e-6).counts.any()
