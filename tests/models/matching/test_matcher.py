import numpy as np
import pytest

from clonespot.models.matching.features import PROPOSAL_FEATURE_NAMES
from clonespot.models.screen import SimilarityScreen
from tests.support.forging import paste_disc


@pytest.mark.parametrize("same_weights", [True, False])
def test_serialized_proposals_do_not_change_the_result(screen, localizer, photo, same_weights):
    forged = paste_disc(photo, (170, 270), (600, 420), rotation=20)[0]
    leads = (screen if same_weights else SimilarityScreen().eval()).screen(forged).leads

    score, (finding,) = localizer.localize(forged, 0.5, leads)

    expected_score, (expected,) = localizer.localize(forged, 0.5)
    assert score == expected_score
    assert np.array_equal(finding.target, expected.target)


def test_localizer_reuses_serialized_proposals(screen, localizer, photo):
    forged = paste_disc(photo, (170, 270), (600, 420))[0]

    assert localizer.localize(forged, 0.5, screen.screen(photo).leads)[1] == []


def test_feature_names_match_their_columns(screen, photo):
    forged = paste_disc(photo, (170, 270), (600, 420))[0]

    (proposals,) = screen.matcher.generate_proposals([forged])

    best = next(proposal for proposal in proposals if not proposal.is_dense)
    features = dict(zip(PROPOSAL_FEATURE_NAMES, best.features, strict=True))
    assert len(features) == len(PROPOSAL_FEATURE_NAMES)
    assert (features["is_integer_shift"], features["is_mirrored"]) == (1, 0)
    assert features["log_shift_length"] == pytest.approx(np.log(np.hypot(430, 150) + 1))
    assert features["log_shift_off_axis"] == pytest.approx(np.log(150.5))
    assert features["log_inlier_count"] == pytest.approx(np.log(len(best.points)), abs=1e-3)
    assert features["mean_texture_correlation"] > 0.95
    assert features["max_surrounding_flat_fraction"] < 0.3
