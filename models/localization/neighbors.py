"""The other pairs around a pair's regions. Adjacent strokes support each other."""

from dataclasses import dataclass

import numpy as np

from clonespot.models.layers import sigmoid
from clonespot.models.localization.region_pair import RegionPair

MAX_GAP = 8  # pixels between the boxes of adjacent regions
MAX_AREA_RATIO = 16  # a much larger region is a panel around this one, not its neighbor
SAME_REGION_OVERLAP = 0.5  # intersection over union of the boxes
NEIGHBOR_FEATURE_NAMES = ("min_crowding", "max_crowding", "min_sharing", "max_sharing")


@dataclass(frozen=True)
class Neighbors:
    """For each of a pair's regions `(2,)`, log(1 + n) of a confidence-weighted count n."""

    crowding: np.ndarray  # of adjacent regions, as overlapping strokes have
    sharing: np.ndarray  # of pairs with this same region, as the tiles of a pattern have

    def compute_features(self) -> np.ndarray:
        return np.sort([self.crowding, self.sharing]).ravel()


def count_neighbors(pairs: list[RegionPair]) -> list[Neighbors]:
    """Return the neighbors of each of `pairs`, which belong to one image."""
    boxes = np.array([region.box for pair in pairs for region in pair.image_regions]).reshape(-1, 4)
    mean_logits = [pair.regions[0].logits[pair.regions[0].mask].mean() for pair in pairs]
    weights = sigmoid(2 * np.array(mean_logits) - 4).repeat(2)
    starts, ends = boxes[:, :2], boxes[:, 2:]
    extents = np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts)
    areas, intersections = (ends - starts).prod(1), extents.clip(0).prod(2)
    is_same = intersections > SAME_REGION_OVERLAP * (areas[:, None] + areas - intersections)
    is_adjacent = (extents.min(2) > -MAX_GAP) & (areas < MAX_AREA_RATIO * areas[:, None])
    pair_indices = np.arange(len(boxes)) // 2
    is_other = pair_indices[:, None] != pair_indices
    # A duplicate, such as the same clone in another view, shares both regions and is no neighbor.
    is_shared = is_same.reshape(len(pairs), 2, len(pairs), 2).any(3).all(1)
    is_other &= ~is_shared.repeat(2, 0).repeat(2, 1)
    crowding, sharing = (
        np.log1p((selected & is_other) @ weights).reshape(-1, 2)
        for selected in (is_adjacent & ~is_same, is_same)
    )
    return list(map(Neighbors, crowding, sharing))
