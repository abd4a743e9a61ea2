"""From classified pairs to visible repetition: panels, mirror effects, insets and the like."""

from dataclasses import dataclass

import numpy as np

from clonespot.models.layers import sigmoid
from clonespot.models.localization.findings import index_region
from clonespot.models.localization.fusion import CLASS_NAMES
from clonespot.models.localization.image_regions import ImageRegion
from clonespot.models.localization.region_pair import RegionPair
from clonespot.models.ops.geometry import project_points
from clonespot.models.stages import CATEGORIES, Category, Repetition

_CONCEALED = CLASS_NAMES.index("concealed")
_CATEGORY_COLUMNS = [CLASS_NAMES.index(category) for category in CATEGORIES]
# An image offers far more chances of a small false match than of a large one.
AREA_PRIOR_WEIGHT, NEUTRAL_AREA = 0.5, 1800
MAX_TRANSFORM_ERROR = 6  # pixels, for a fragment to follow a larger pair's transform


@dataclass
class _Group:
    category: Category
    score: float
    regions: list[ImageRegion]


def get_concealment_log_odds(pairs: list[RegionPair], log_odds: np.ndarray) -> np.ndarray:
    """Return the log odds `(N,)` of a concealed copy, from those of all classes `(N, K)`.

    A fragment of a panel looks like any clone, so it takes at most the value of a larger
    repetition with the same transform. A clone inside the panel has another transform.
    """
    areas = np.array([pair.regions[0].mask.sum() for pair in pairs])
    individual = log_odds[:, _CONCEALED] + AREA_PRIOR_WEIGHT * np.log(areas / NEUTRAL_AREA)
    concealment = individual.copy()
    for index in np.flatnonzero(log_odds[:, _CATEGORY_COLUMNS].max(1) > 0):
        for other_index, other in enumerate(pairs):
            if _is_fragment(other, pairs[index]):
                concealment[other_index] = min(concealment[other_index], individual[index])
    return np.asarray(concealment)


def build_repetitions(
    pairs: list[RegionPair], log_odds: np.ndarray, is_eligible: np.ndarray, shape: tuple[int, ...]
) -> list[Repetition]:
    """Group the `pairs` that share a category and a region, highest score first.

    `log_odds` is `(N, K)`, `is_eligible` `(N,)`, and the masks have `shape` `(H, W)`.
    """
    scores = sigmoid(log_odds[:, _CATEGORY_COLUMNS])
    selected = np.flatnonzero(is_eligible & (scores.max(1) > 0.5)).tolist()
    groups: list[_Group] = []
    for index in sorted(selected, key=lambda index: -scores[index].max()):
        pair, category = pairs[index], CATEGORIES[scores[index].argmax()]
        if any(_is_fragment(pair, pairs[other]) for other in selected):
            continue
        for group in groups:
            overlaps = (a.count_overlap(b) for a in pair.image_regions for b in group.regions)
            if group.category == category and any(overlaps):
                for region in pair.image_regions:
                    index_region(region, group.regions)
                break
        else:
            groups.append(_Group(category, float(scores[index].max()), [*pair.image_regions]))
    return [
        Repetition(group.category, group.score, [r.to_image_mask(shape) for r in group.regions])
        for group in groups
    ]


def _is_fragment(pair: RegionPair, whole: RegionPair) -> bool:
    """Return whether `pair` is smaller than `whole` and follows its transform or the inverse."""
    if pair.image_regions[0].area >= whole.image_regions[0].area:
        return False
    point = np.array([pair.image_regions[0].centroid])
    ends = np.append(point, project_points(pair.image_transform, point))
    errors = abs(project_points(whole.image_transform, ends) - ends[::-1])
    return bool(errors.min() < MAX_TRANSFORM_ERROR)
