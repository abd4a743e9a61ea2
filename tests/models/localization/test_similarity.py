import cv2
import numpy as np
import pytest

from clonespot.models.localization.similarity import (
    SIMILARITY_FEATURE_NAMES,
    compute_similarity_features,
)
from clonespot.training.synthesis.augmentation import compress_image

MASK = np.pad(np.ones((64, 64), np.uint8), 16)


def compare_crops(reference, warped):
    crop_pair = np.dstack([reference, warped, np.ones_like(MASK)])
    features = compute_similarity_features(crop_pair, MASK)
    return dict(zip(SIMILARITY_FEATURE_NAMES, features, strict=True))


def test_flow_explains_a_deformation_but_not_compression(photo):
    crop = photo[220:316, 120:216]
    y, x = np.indices(MASK.shape, np.float32)
    deformed = cv2.remap(crop, x + 0.5 * np.sin(y / 15), y, cv2.INTER_CUBIC)

    copy, look_alike = (
        compare_crops(crop, other) for other in (compress_image(crop, 70), deformed)
    )

    assert look_alike["flow_residual_fraction"] > 3 * copy["flow_residual_fraction"]
    assert copy["band1_correlation"] > copy["band1_max_displaced_correlation"] + 1


@pytest.mark.parametrize("level", [0, 255])
def test_constant_crops_give_finite_features(level):
    crop = np.full((*MASK.shape, 3), level, np.uint8)

    assert np.isfinite([*compare_crops(crop, crop).values()]).all()
