import numpy as np
import pytest

from clonespot.models.baselines.postprocessing import extract_findings

LEFT, RIGHT = np.s_[4:8, 1:5], np.s_[4:8, 10:14]
NO_MATCHES = np.eye(256)


def make_probabilities(left, right):
    """Return `(16, 16, 3)` class probabilities, with the given values in two regions."""
    probabilities = np.tile([0.9, 0.05, 0.05], (16, 16, 1))
    probabilities[LEFT], probabilities[RIGHT] = left, right
    return probabilities


def test_finding_requires_a_pixel_at_the_threshold():
    probabilities = make_probabilities([0.25, 0.7, 0.05], [0.25, 0.05, 0.7])
    assert extract_findings(probabilities, NO_MATCHES, 0.8) == (0.75, [])
    assert len(extract_findings(probabilities, NO_MATCHES, 0.75)[1]) == 1


def test_component_takes_majority_class():
    probabilities = make_probabilities([0.1, 0.8, 0.1], [0.1, 0.1, 0.8])
    probabilities[4, 1] = 0, 0, 1
    _, (finding,) = extract_findings(probabilities, NO_MATCHES, 0.5)
    assert finding.source[LEFT].all() and finding.target[RIGHT].all()
    assert finding.direction_confidence > 0.8


def test_components_of_one_class_give_chance_confidence():
    probabilities = make_probabilities([0.1, 0.3, 0.6], [0.1, 0.4, 0.5])
    _, (finding,) = extract_findings(probabilities, NO_MATCHES, 0.5)
    assert finding.target[LEFT].all() and finding.source[RIGHT].all()
    assert finding.direction_confidence == 0.5


@pytest.mark.parametrize(
    "transform, degrees, mirrored",
    [(np.copy, 0, False), (np.rot90, 90, False), (np.fliplr, 0, True)],
)
def test_best_matches_determine_rotation_and_reflection(transform, degrees, mirrored):
    cell_ids = np.arange(256).reshape(16, 16)
    cell_ids[RIGHT] = transform(cell_ids[LEFT])
    correlation = cell_ids.reshape(-1, 1) == cell_ids.reshape(1, -1)
    _, (finding,) = extract_findings(make_probabilities([0, 1, 0], [0, 0, 1]), correlation, 0.5)
    assert finding.rotation_degrees == pytest.approx(degrees, abs=1e-6)
    assert (finding.mirrored, finding.scale) == (mirrored, 1)
